# An app that listens on loopback alone, behind a TCP proxy. The two share a network, and only
# the proxy's port is published. The app's password is a variable.
#
#   trimtab var put nomad/jobs/wiki user=ada password=...
#   trimtab job run sidecar.nomad.hcl

variable "image" {
  type    = string
  default = "busybox:1.37"
}

job "wiki" {
  group "wiki" {
    network {
      mode = "bridge"

      port "http" {
        to = 8000
      }
    }

    service {
      name     = "wiki"
      provider = "nomad"
      port     = "http"

      check {
        type     = "script"
        task     = "proxy"
        command  = "nc"
        args     = ["127.0.0.1", "3000", "-e", "true"]
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "seed" {
      driver = "docker"

      lifecycle {
        hook = "prestart"
      }

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "echo Welcome > ${NOMAD_ALLOC_DIR}/data/index.html"]
      }

      resources {
        memory = 32
      }
    }

    task "app" {
      driver = "docker"
      leader = true

      config {
        image   = var.image
        command = "httpd"
        args    = ["-f", "-p", "127.0.0.1:3000", "-h", "/alloc/data", "-c", "/secrets/httpd.conf"]
        init    = true
      }

      # The app restarts when the variable changes.
      template {
        destination = "secrets/httpd.conf"
        data        = <<-CONF
          {{ with nomadVar "nomad/jobs/wiki" }}/:{{ .user }}:{{ .password }}{{ end }}
        CONF
      }

      resources {
        memory = 32
      }
    }

    task "proxy" {
      driver = "docker"

      lifecycle {
        hook    = "poststart"
        sidecar = true
      }

      config {
        image   = var.image
        command = "nc"
        args    = ["-ll", "-p", "${NOMAD_PORT_http}", "-e", "nc", "127.0.0.1", "3000"]
        init    = true
      }

      resources {
        memory = 32
      }
    }
  }
}
