# Left alone, a Nomad agent looks for cloud metadata, an update server, Consul and Vault.
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

client {
  network_interface = "lo"
  cpu_total_compute = 4000

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    # Its Docker driver would share the engine with other tests' containers.
    "driver.allowlist" = "raw_exec"
  }
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
