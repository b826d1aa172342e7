# Memex in front of a vLLM whose KV blocks outlive it. Needs Docker Compose 2.23.1 or later and an NVIDIA GPU.
#
#   MEMEX_KEY=$(openssl rand -hex 24) docker compose -f deploy/compose.vllm.yaml up
#
# Clients then use http://127.0.0.1:8787/v1 with that key. vLLM publishes no port: whoever reaches it directly
# chooses their own cache salt.
name: memex-vllm

services:
  memex:
    build: ..
    entrypoint: [memex, serve, --config, /etc/memex/memex.yaml, --host, 0.0.0.0, --port, "8787"]
    environment:
      MEMEX_KEY: ${MEMEX_KEY:?set MEMEX_KEY to the key that clients will send}
    configs:
      - source: memex
        target: /etc/memex/memex.yaml
    volumes:
      - archive:/data
    ports:
      - 127.0.0.1:8787:8787
    depends_on:
      vllm:
        condition: service_healthy
    restart: unless-stopped

  vllm:
    build:
      context: ../memex
      dockerfile_inline: |
        FROM vllm/vllm-openai:v0.35.0
        RUN python3 -m pip install --no-cache-dir xxhash zstandard
        COPY __init__.py /opt/connector/memex/
        COPY kvbridge /opt/connector/memex/kvbridge
        ENV PYTHONPATH=/opt/connector
    command:
      - ${MODEL:-Qwen/Qwen2.5-7B-Instruct}
      - --enable-prompt-tokens-details
      - --enable-auto-tool-choice
      - --tool-call-parser=${TOOL_CALL_PARSER:-hermes}
      - --kv-transfer-config
      - >-
        {"kv_connector": "MemexKVConnector", "kv_connector_module_path": "memex.kvbridge.connector",
        "kv_role": "kv_both", "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"path": "/kv",
        "max_cache_mib": ${KV_DISK_MIB:-32768}, "max_ram_mib": ${KV_RAM_MIB:-4096}}}
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
    volumes:
      - kv:/kv
      - models:/root/.cache/huggingface
    shm_size: 8gb
    ulimits:
      memlock: -1 # The RAM tier is page-locked.
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 30m
    restart: unless-stopped

configs:
  memex:
    content: |
      data_dir: /data
      upstreams:
        main: {kind: vllm, base_url: "http://vllm:8000/v1"}
      tenants:
        default: {keys: ["$${MEMEX_KEY}"]}

volumes:
  archive:
  kv:
  models:
