# A website that is updated with no downtime: one canary first, then the rest one at a time.
# A release that never turns healthy is reverted.
#
#   trimtab job run website.nomad.hcl
#   trimtab job run -var release=2 website.nomad.hcl
#   trimtab service info website

variable "image" {
  type    = string
  default = "busybox:1.37"
}

variable "release" {
  type    = string
  default = "1"
}

variable "min_healthy_time" {
  type    = string
  default = "10s"
}

job "website" {
  group "web" {
    count = 2

    update {
      canary            = 1
      auto_promote      = true
      auto_revert       = true
      min_healthy_time  = var.min_healthy_time
      healthy_deadline  = "1m"
      progress_deadline = "2m"
    }

    # Time for a load balancer to notice that an allocation has left the service catalogue.
    shutdown_delay = "2s"

    network {
      port "http" {
        to = 8080
      }
    }

    service {
      name        = "website"
      provider    = "nomad"
      port        = "http"
      tags        = ["traefik.enable=true", "traefik.http.routers.website.rule=Host(`example.com`)"]
      canary_tags = ["canary"]

      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = "2s"

        check_restart {
          limit = 3
          grace = "30s"
        }
      }
    }

    task "httpd" {
      driver = "docker"
      user   = "nobody"

      config {
        image           = var.image
        command         = "httpd"
        args            = ["-f", "-v", "-p", "${NOMAD_PORT_http}", "-h", "/srv"]
        ports           = ["http"]
        volumes         = ["local/site:/srv:ro"]
        init            = true
        readonly_rootfs = true
        cap_drop        = ["all"]
      }

      template {
        destination = "local/site/index.html"
        data        = <<-HTML
          <h1>Release ${var.release}</h1>
          <p>Served from {{ env "node.unique.name" }}</p>
        HTML
      }

      resources {
        cpu    = 100
        memory = 32
      }
    }
  }
}
