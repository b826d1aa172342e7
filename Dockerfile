FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE NOTICE /src/
COPY memex /src/memex
# For example: --build-arg EXTRAS=postgres,litellm
ARG EXTRAS=postgres
RUN python -m venv /opt/memex \
    && /opt/memex/bin/pip install --no-cache-dir -c /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home memex && install -d -o memex -g memex -m 700 /data
COPY --from=build /opt/memex /opt/memex
ENV PATH=/opt/memex/bin:$PATH MEMEX_DATA_DIR=/data HF_HOME=/data/models
USER memex
VOLUME /data
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8787, 4); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["memex"]
CMD ["serve", "--host", "0.0.0.0"]
