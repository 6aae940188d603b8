# A system job, which runs on every node and starts before other jobs. It serves the node's load
# for Prometheus to scrape at /cgi-bin/metrics. It uses the host's network.
#
#   trimtab job run exporter.nomad.hcl

variable "image" {
  type    = string
  default = "busybox:1.37"
}

job "exporter" {
  type     = "system"
  priority = 80

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "exporter" {
    network {
      port "metrics" {}
    }

    restart {
      mode = "delay"
    }

    task "httpd" {
      driver = "docker"
      user   = "nobody"

      config {
        image        = var.image
        network_mode = "host"
        command      = "httpd"
        args         = ["-f", "-p", "${NOMAD_ADDR_metrics}", "-h", "${NOMAD_TASK_DIR}"]
        init         = true
      }

      template {
        destination = "local/cgi-bin/metrics"
        perms       = "755"
        data        = <<-SCRIPT
          #!/bin/sh
          read -r load _ < /proc/loadavg
          printf 'Content-Type: text/plain\r\n\r\nnode_load1 %s\n' "$load"
        SCRIPT
      }

      service {
        name     = "exporter"
        provider = "nomad"
        port     = "metrics"

        check {
          type     = "tcp"
          interval = "2s"
          timeout  = "2s"
        }
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
