# n8n with crawlgate as its only way out: docker compose up -d --build
name: n8n-crawlgate

x-crawlgate: &crawlgate
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  crawlgate:
    <<: *crawlgate
    # Docker takes the reload's signal for a stop, so unless-stopped would not survive a reboot.
    restart: always
    # Requests in flight get 10 s, and the record 5 s more.
    stop_grace_period: 20s
    # The folder and not the file, because an editor replaces the file when it saves.
    volumes: ["./config:/etc/crawlgate:ro,z", "state:/var/lib/crawlgate"]
    tmpfs: [/tmp]
    networks: [closed, outside]
    # ports: ["127.0.0.1:9310:9310"]    # the dashboard; see config/crawlgate.toml

  # Copies the CA's certificate, and never its key, to a volume that n8n may read.
  certificate:
    <<: *crawlgate
    command: [ca, --out, /trust/ca.pem]
    volumes: ["./config:/etc/crawlgate:ro,z", "state:/var/lib/crawlgate", "trust:/trust"]
    network_mode: none

  # Puts the adapter beside it, with which n8n's time-outs do not count the wait for a turn.
  adapters:
    <<: *crawlgate
    command: [adapters, --out, /trust/adapters]
    volumes: ["trust:/trust"]
    network_mode: none

  n8n:
    image: n8nio/n8n:2.40.7
    restart: unless-stopped
    depends_on:
      # Node reads these files only when it starts.
      certificate: { condition: service_completed_successfully }
      adapters: { condition: service_completed_successfully }
      crawlgate: { condition: service_healthy }
    environment:
      HTTP_PROXY: http://crawlgate:9309
      HTTPS_PROXY: http://crawlgate:9309
      NO_PROXY: localhost,127.0.0.1,::1
      NODE_USE_ENV_PROXY: "1"
      NODE_EXTRA_CA_CERTS: /trust/ca.pem
      NODE_OPTIONS: --require /trust/adapters/node/crawlgate.cjs
    volumes: ["n8n:/home/node/.n8n", "trust:/trust:ro"]
    networks:
      closed: { ipv4_address: 172.30.93.10 }

  # Docker publishes no port of a closed network. This leads in to n8n, and nowhere else.
  entrance:
    image: alpine/socat:1.8.0.0
    restart: unless-stopped
    command: ["TCP-LISTEN:5678,fork,reuseaddr", "TCP:n8n:5678"]
    user: "65534:65534"
    read_only: true
    cap_drop: [ALL]
    ports: ["127.0.0.1:5678:5678"]
    networks: [closed, outside]

networks:
  closed:
    internal: true
    ipam:
      # Other containers get their addresses from the upper half, and so never n8n's.
      config: [{ subnet: 172.30.93.0/24, ip_range: 172.30.93.128/25 }]
  outside: {}

volumes:
  n8n: {}
  state: {}
  trust: {}
