# Podium behind nginx. See docs/guides/deploy.md.
name: podium

services:
  podium:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    environment:
      PODIUM_API_KEYS: ${PODIUM_API_KEYS:?set it to a secret of your own, such as from openssl rand -hex 24}
      PODIUM_ADMIN_KEYS: ${PODIUM_ADMIN_KEYS:-}
      PODIUM_WORKER_TOKEN: ${PODIUM_WORKER_TOKEN:-}
      # Docker picks nginx's address from these. This service publishes no port of its own.
      PODIUM_TRUSTED_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
    volumes:
      - ${PODIUM_MODELS:-models}:/models
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8080/healthz"]
      interval: 10s
      timeout: 5s
      start_period: 1m
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 35s # longer than --drain-timeout
    restart: unless-stopped

  # With `--profile worker`. A YAML sends its model here with `worker: worker:50051`.
  worker:
    profiles: [worker]
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [worker, --backend, llama-cpp, --listen, ":50051"]
    environment:
      PODIUM_WORKER_TOKEN: ${PODIUM_WORKER_TOKEN:-} # it does not start without one
    ports:
      - ${PODIUM_WORKER_PUBLISH:-127.0.0.1:50051}:50051
    volumes:
      - ${PODIUM_MODELS:-models}:/models
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

  nginx:
    image: nginx:stable-alpine
    user: nginx
    ports:
      - ${PODIUM_PUBLISH:-127.0.0.1:8080}:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    depends_on:
      podium:
        condition: service_healthy
        restart: true # nginx looks the name up only when it starts
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 35s
    restart: unless-stopped

volumes:
  models:
