# After tools/package: docker build -f packaging/Dockerfile -t IMAGE build/dist
FROM scratch
COPY torchbpf /usr/local/bin/torchbpf
ENTRYPOINT ["/usr/local/bin/torchbpf"]
