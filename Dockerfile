# Serves /model_store/guard.mar. See docs/deployment.md.
#
#   docker build -t ood-guard .
#   docker run -p 127.0.0.1:8080:8080 -p 127.0.0.1:8082:8082 -v ./model_store:/model_store:ro ood-guard
#
# `--target gpu` builds the image for NVIDIA GPUs.

ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS system
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin \
    && useradd --uid 10001 --no-create-home guard


FROM system AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/ood-guard
WORKDIR /source
COPY pyproject.toml ./
# Left out: what only data sets, calibration and reports need, and ONNX Runtime, which differs by target.
RUN python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | grep -vE '^(charset-normalizer|jinja2|onnxruntime|pyarrow|scikit-learn|scipy)' > requirements.txt \
    && /opt/tools/bin/pip --python /opt/ood-guard/bin/python install -r requirements.txt
# TorchServe would unpack this library into /tmp, which a hardened container mounts noexec.
RUN python3 -m zipfile -e /opt/ood-guard/lib/python3*/site-packages/ts/frontend/model-server.jar /jar \
    && install -D -t /opt/ood-guard/jni /jar/META-INF/native/libnetty_transport_native_epoll_*.so \
    && rm -r /jar
COPY . .
RUN /opt/tools/bin/pip --python /opt/ood-guard/bin/python install --no-deps .

FROM build AS build-gpu
RUN /opt/tools/bin/pip --python /opt/ood-guard/bin/python install 'onnxruntime-gpu[cuda,cudnn]>=1.23'

FROM build AS build-cpu
RUN /opt/tools/bin/pip --python /opt/ood-guard/bin/python install 'onnxruntime>=1.23'


FROM system AS runtime
ENV PATH=/opt/ood-guard/bin:$PATH \
    LD_LIBRARY_PATH=/opt/ood-guard/jni \
    LANG=C.UTF-8 \
    ORT_DISABLE_TELEMETRY=1 \
    OOD_GUARD_MODEL=/model_store/guard.mar \
    OOD_GUARD_HOST=0.0.0.0 \
    OOD_GUARD_METRICS_PORT=8082
USER 10001
EXPOSE 8080 8082
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OOD_GUARD_METRICS_PORT'])); c.request('GET', '/ready'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["ood-guard", "serve"]

FROM runtime AS gpu
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility OOD_GUARD_DEVICE=cuda
COPY --from=build-gpu /opt/ood-guard /opt/ood-guard

FROM runtime AS cpu
COPY --from=build-cpu /opt/ood-guard /opt/ood-guard
