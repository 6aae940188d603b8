# An app that finds its database by name, and logs in with a password from Vault. The "database" is a
# web server that asks for that password, so that the example needs only one small image.
# It needs agents with `ports.dns` and a `vault` block, and a Vault that `nomad setup vault` has prepared.
#
#   vault kv put secret/default/shop/db password=first
#   trimtab job run shop.nomad.hcl
#
# Rotate the password in three steps, and the shop stays open. The database reloads its passwords. The
# app restarts, one allocation at a time. Let each step take effect before the next.
#
#   vault kv put secret/default/shop/db password=first  other=second   # the database accepts both
#   vault kv put secret/default/shop/db password=second other=first    # the app changes over
#   vault kv put secret/default/shop/db password=second                # the old one stops working

variable "image" {
  type    = string
  default = "busybox:1.37"
}

variable "db_port" {
  type    = number
  default = 8432
}

variable "min_healthy_time" {
  type    = string
  default = "10s"
}

job "shop" {
  # The templates read Vault. The tasks need no token themselves.
  vault {
    env          = false
    disable_file = true
    change_mode  = "noop"
  }

  group "db" {
    network {
      # A DNS name gives an address. A client that cannot ask for SRV records must know the port.
      port "db" {
        static = var.db_port
      }
    }

    service {
      name     = "shop-db"
      provider = "nomad"
      port     = "db"

      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "db" {
      driver = "docker"

      config {
        image   = var.image
        command = "httpd"
        args    = ["-f", "-p", "${NOMAD_PORT_db}", "-h", "/local", "-c", "/secrets/httpd.conf"]
        ports   = ["db"]
        init    = true
      }

      template {
        destination = "local/stock"
        data        = "12 kettles in stock\n"
      }

      template {
        destination   = "secrets/httpd.conf"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        splay         = "0s"
        data          = <<-CONF
          {{ with secret "secret/data/default/shop/db" }}{{ range .Data.data -}}
          /:shop:{{ . }}
          {{ end }}{{ end -}}
        CONF
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }

  group "app" {
    count = 2

    update {
      min_healthy_time = var.min_healthy_time
    }

    network {
      port "http" {
        to = 8080
      }
    }

    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"

      # It passes only if the database has accepted the app's password.
      check {
        type     = "http"
        path     = "/cgi-bin/stock"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "app" {
      driver = "docker"

      config {
        image   = var.image
        command = "sh"
        # Like most apps, it reads its password once, as it starts.
        args  = ["-c", "export PASSWORD=$(cat /secrets/password); exec httpd -f -p 8080 -h /local"]
        ports = ["http"]
        init  = true
      }

      env {
        DATABASE = "shop-db.service.nomad:${var.db_port}"
      }

      template {
        destination = "secrets/password"
        data        = "{{ with secret \"secret/data/default/shop/db\" }}{{ .Data.data.password }}{{ end }}"
      }

      template {
        destination = "local/cgi-bin/stock"
        perms       = "755"
        data        = <<-SH
          #!/bin/sh
          login=$(printf 'shop:%s' "$PASSWORD" | base64 -w 0)
          stock=$(wget -q -O - --header "Authorization: Basic $login" "http://$DATABASE/stock") ||
            printf 'Status: 503 No database\r\n'
          printf 'Content-Type: text/plain\r\n\r\n%s\n' "$stock"
        SH
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
