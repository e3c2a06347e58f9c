ARG PYTHON_IMAGE=python:3.13-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/kubeplace \
 && /opt/kubeplace/bin/pip install --no-cache-dir --constraint constraints.txt '.[agent,cel,tosca]' \
 && /opt/kubeplace/bin/pip uninstall --yes pip

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/kubeplace /opt/kubeplace
ENV PATH=/opt/kubeplace/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["kubeplace"]
