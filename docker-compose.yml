# Two replicas behind nginx, at http://127.0.0.1:8000. Start them with: docker compose up --build
name: descent-service

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # The service gives requests in flight up to 25 seconds.
  stop_grace_period: 30s

services:
  service:
    <<: *confined
    build: .
    environment:
      DESCENT_API_KEY: ${DESCENT_API_KEY:-}
      DESCENT_CORS_ORIGINS: ${DESCENT_CORS_ORIGINS:-}
      DESCENT_ROOT_PATH: ${DESCENT_ROOT_PATH:-}
    tmpfs: ["/tmp:size=32m,mode=1777"]
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits: { cpus: "1", memory: 2G, pids: 64 }

  proxy:
    <<: *confined
    image: nginx:stable-alpine
    user: nginx
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    # Up to ten large bodies wait here, so that they can be sent to a second replica.
    tmpfs: ["/tmp:size=384m,mode=1777"]
    depends_on:
      service: { condition: service_healthy, restart: true }
    deploy:
      resources:
        limits: { cpus: "1", memory: 512M, pids: 64 }
