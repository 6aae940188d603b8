# The job of `make demo`. Its waits are far shorter than the defaults, so that there is more to see.
job "web" {
  group "main" {
    scaling {
      min = 2
      max = 6

      policy {
        evaluation_interval = "1s"
        cooldown            = "3s"

        check "cpu" {
          query = "avg_cpu" # in percent of one core, so that it means the same on every machine
          strategy "target-value" { target = 3 }
        }
      }
    }

    # Clients have this long to notice that an allocation has left the catalogue.
    shutdown_delay = "3s"

    update {
      min_healthy_time = "2s"
      max_parallel     = 4
    }

    migrate {
      min_healthy_time = "1s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "python3"
        args = ["-c", <<-PYTHON
          import os, time
          from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

          class Handler(BaseHTTPRequestHandler):
              def do_GET(self):
                  done = time.thread_time() + 0.01  # each request takes 10 ms of CPU
                  while time.thread_time() < done:
                      pass
                  self.send_response(204)
                  self.end_headers()

          address = os.environ["NOMAD_IP_http"], int(os.environ["NOMAD_PORT_http"])
          ThreadingHTTPServer(address, Handler).serve_forever()
        PYTHON
        ]
      }

      # A node of the demo has the memory for two.
      resources {
        cpu    = 500
        memory = 400
      }
    }
  }
}
