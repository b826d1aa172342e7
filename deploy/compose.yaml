# Replicas of Memex on one PostgreSQL, behind nginx. Needs Docker Compose 2.23.1 or later.
#
#   export MEMEX_KEY=$(openssl rand -hex 24) MEMEX_ADMIN_KEY=$(openssl rand -hex 24)
#   export POSTGRES_PASSWORD=$(openssl rand -hex 24) OPENAI_API_KEY=...
#   docker compose -f deploy/compose.yaml up
#
# Clients then use http://127.0.0.1:8787/v1 with MEMEX_KEY. Keep the password: the database is made with it, once.
name: memex

services:
  memex:
    build: ..
    command: [serve, --host, 0.0.0.0]
    environment:
      MEMEX_CONFIG: /etc/memex/memex.yaml
      MEMEX_KEY: ${MEMEX_KEY:?set MEMEX_KEY to the key that clients will send}
      MEMEX_ADMIN_KEY: ${MEMEX_ADMIN_KEY:?set MEMEX_ADMIN_KEY}
      UPSTREAM_URL: ${UPSTREAM_URL:-https://api.openai.com/v1}
      UPSTREAM_KEY: ${OPENAI_API_KEY:?set OPENAI_API_KEY to the upstream's key}
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    configs:
      - source: memex
        target: /etc/memex/memex.yaml
    deploy:
      replicas: ${REPLICAS:-2}
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 70s # Open streams get limits.drain_timeout_s.
    restart: unless-stopped

  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: memex
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql
    shm_size: 1gb
    healthcheck:
      # Over TCP: the image's set-up server listens on a socket only, and then stops.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, memex]
      interval: 2s
      retries: 60
    restart: unless-stopped

  balancer:
    image: nginx:1.28
    configs:
      - source: nginx
        target: /etc/nginx/conf.d/default.conf
    ports:
      - 127.0.0.1:8787:8787
    depends_on: [memex]
    restart: unless-stopped

configs:
  memex:
    content: |
      database_url: postgresql://memex@postgres/memex
      admin_key: $${MEMEX_ADMIN_KEY}
      upstreams:
        main: {base_url: "$${UPSTREAM_URL}", api_key: "$${UPSTREAM_KEY}"}
      tenants:
        default: {keys: ["$${MEMEX_KEY}"]}
  nginx:
    content: |
      resolver 127.0.0.11 valid=5s;
      upstream memex {
        zone memex 64k;
        least_conn;
        server memex:8787 resolve;
        keepalive 64;
      }
      server {
        listen 8787;
        client_max_body_size 0;
        location / {
          proxy_pass http://memex;
          proxy_http_version 1.1;
          proxy_set_header Host $$http_host;
          proxy_set_header Connection "";
          proxy_buffering off;
          proxy_request_buffering off;
          proxy_connect_timeout 2s;
          proxy_read_timeout 15m;
        }
      }

volumes:
  postgres:
