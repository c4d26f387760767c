# From the repository's root: docker build -f deploy/Dockerfile -t xrl:0.1.0 .
# The minor version must be that of the programs which use the cluster.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim

COPY pyproject.toml setup.py README.md /src/
COPY xrl /src/xrl
COPY monitor /src/monitor
# Add the libraries that your actors import, such as "/src[torch]" or "gymnasium[mujoco]".
RUN pip install --no-cache-dir /src && rm -rf /src

RUN useradd --create-home --uid 1000 xrl
USER 1000
WORKDIR /home/xrl
ENTRYPOINT ["xrl"]
CMD ["--help"]
