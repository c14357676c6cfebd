FROM python:3.13-slim AS build
WORKDIR /source
COPY requirements.lock ./
RUN python -m venv /opt/descent && /opt/descent/bin/pip install --no-cache-dir --requirement requirements.lock
COPY . .
RUN /opt/descent/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
COPY --from=build /opt/descent /opt/descent
# Matplotlib keeps a font cache, and /tmp is the only place that may be writable.
ENV PATH=/opt/descent/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib
USER 10001:10001
EXPOSE 8000
# Not urllib, which would go through any HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8000, timeout=4); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["descent-service", "--host", "0.0.0.0"]
