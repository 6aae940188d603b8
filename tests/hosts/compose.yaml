# Each container boots systemd, and has a Docker engine of its own.
x-machine: &machine
  image: ${TRIMTAB_HOST_IMAGE}
  pull_policy: never
  command: [/usr/local/sbin/boot]
  stop_signal: SIGRTMIN+3
  cgroup: private
  cap_add: [SYS_ADMIN, NET_ADMIN]
  security_opt: [seccomp=unconfined]
  tmpfs: [/run, /run/lock]
  # A nested engine cannot stack its layers on ours, and the rest is much quicker outside them.
  volumes: [/var/lib/docker, /var/lib/trimtab, /var/log/journal, /opt]

services:
  operator:
    <<: *machine
    hostname: operator
    networks:
      default:
        aliases: [registry]
  server:
    <<: *machine
    hostname: server
  host-1:
    <<: *machine
    hostname: host-1
  host-2:
    <<: *machine
    hostname: host-2
  host-3:
    <<: *machine
    hostname: host-3
