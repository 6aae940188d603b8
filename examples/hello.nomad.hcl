# Three allocations of a small web server. It needs neither Docker nor a download.
job "hello" {
  group "web" {
    count = 3

    update {
      min_healthy_time = "1s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "hello"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          cd "$NOMAD_TASK_DIR"
          echo "Hello from $NOMAD_ALLOC_NAME on $NODE" | tee index.html
          exec python3 -m http.server --bind "$NOMAD_IP_http" "$NOMAD_PORT_http"
        SCRIPT
        ]
      }

      env {
        NODE = "${node.unique.name}"
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
