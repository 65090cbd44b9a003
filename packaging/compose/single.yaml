# One broker: docker compose --file packaging/compose/single.yaml up
name: ebbline
services:
  ebbline:
    build: ../..
    image: ebbline
    # Anyone who reaches these may do anything, until a variable such as EBBLINE_TOKEN_PUBLIC_KEY says otherwise.
    ports: ["127.0.0.1:6650:6650", "127.0.0.1:8080:8080"]
    volumes: ["data:/data"]
    environment:
      EBBLINE_MEMORY_LIMIT: 512M
    restart: unless-stopped
volumes:
  data:
