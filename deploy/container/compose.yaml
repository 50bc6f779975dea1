# Two coordinators on one etcd, and a node on the CPU. For a GPU, add compose.dri.yaml or
# compose.nvidia.yaml with a second -f.
name: lazaret

x-lazaret: &lazaret
  image: lazaret
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0 }
  restart: unless-stopped
  stop_grace_period: 30s

x-admin-key: &admin-key
  LAZARET_ADMIN_KEY: ${LAZARET_ADMIN_KEY:?set it to a secret of 16 characters or more, and keep it}

x-coordinator: &coordinator
  <<: *lazaret
  command: [coordinator, --listen, "0.0.0.0:8080", --etcd, "http://etcd:2379"]
  environment: *admin-key
  networks: [default, store]
  depends_on:
    etcd: { condition: service_healthy }
  healthcheck:
    test: [CMD, lazaret, nodes]
    interval: 5s

services:
  etcd:
    image: gcr.io/etcd-development/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes: ["etcd:/data"]
    # It asks for no password, so only the coordinators are on its network.
    networks: [store]
    restart: unless-stopped
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 5s

  coordinator-1:
    <<: *coordinator
    build: { context: ../.., dockerfile: deploy/container/Dockerfile }
    hostname: coordinator-1
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["coordinator-1:/var/lib/lazaret"]

  coordinator-2:
    <<: *coordinator
    hostname: coordinator-2
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["coordinator-2:/var/lib/lazaret"]

  # Fetches the join token, so that the node never has the admin key.
  token:
    <<: *lazaret
    entrypoint: [sh, -c, "lazaret token --bare > /var/lib/lazaret/token"]
    environment:
      <<: *admin-key
      LAZARET_URL: http://coordinator-1:8080
    volumes: ["token:/var/lib/lazaret"]
    restart: "no"
    depends_on:
      coordinator-1: { condition: service_healthy }

  node:
    <<: *lazaret
    command: [node, --join, "coordinator-1:8080,coordinator-2:8080", --name, node-1]
    environment:
      LAZARET_TOKEN_FILE: /run/join/token
      LAZARET_MODEL: ${LAZARET_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      HF_TOKEN:
    volumes: ["node:/var/lib/lazaret", "token:/run/join:ro"]
    depends_on:
      token: { condition: service_completed_successfully }

networks:
  store: { internal: true }

volumes:
  coordinator-1:
  coordinator-2:
  etcd:
  node:
  token:
