# After tools/package: docker build -f packaging/Dockerfile -t IMAGE build/dist
# The program needs nothing from the base image. That is there for --on-finding, whose command is run by /bin/sh.
ARG BASE=docker.io/library/busybox:stable
FROM $BASE
COPY torchbpf /usr/local/bin/torchbpf
ENTRYPOINT ["/usr/local/bin/torchbpf"]
