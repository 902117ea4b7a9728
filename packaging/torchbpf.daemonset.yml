# The daemon on every node of a Kubernetes cluster. Put your own image in: packaging/Dockerfile makes it.
# Where Pod Security is enforced, its namespace needs the label pod-security.kubernetes.io/enforce=privileged.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: torchbpf
spec:
  selector:
    matchLabels: {app: torchbpf}
  template:
    metadata:
      labels: {app: torchbpf}
    spec:
      hostPID: true
      hostNetwork: true # So that reports have the node's name.
      automountServiceAccountToken: false
      # The processor that the image was built for: amd64 or arm64.
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations:
        - operator: Exists
      containers:
        - name: torchbpf
          image: IMAGE
          args: [daemon, --listen, "0.0.0.0:9877"]
          ports:
            - {name: metrics, containerPort: 9877}
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 10m, memory: 128Mi} # Or each node would set the whole limit aside.
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: incidents, mountPath: /var/lib/torchbpf}
            - {name: run, mountPath: /run}
      volumes:
        - name: incidents
          hostPath: {path: /var/lib/torchbpf, type: DirectoryOrCreate}
        - name: run
          emptyDir: {}
