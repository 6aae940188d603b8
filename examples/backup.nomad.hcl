# Every night, archive one host volume into another, and keep the last few archives.
# It runs on a node whose `client` block has the host volumes "data" and "backups".
#
#   trimtab job run backup.nomad.hcl
#   trimtab job periodic force backup

variable "image" {
  type    = string
  default = "busybox:1.37"
}

variable "keep" {
  type    = number
  default = 7

  validation {
    condition     = var.keep >= 1
    error_message = "Keep at least one archive."
  }
}

locals {
  read_only = { data = true, backups = false }
}

job "backup" {
  type = "batch"

  periodic {
    crons            = ["30 3 * * *"]
    time_zone        = "Europe/Berlin"
    prohibit_overlap = true
  }

  group "backup" {
    dynamic "volume" {
      for_each = local.read_only
      labels   = [volume.key]

      content {
        type      = "host"
        source    = volume.key
        read_only = volume.value
      }
    }

    task "archive" {
      driver = "docker"

      config {
        image        = var.image
        network_mode = "none"
        work_dir     = "/backups"
        command      = "sh"
        args = ["-ec", <<-SCRIPT
          tar -czf unfinished -C /data .
          mv unfinished "data-$(date -u +%Y%m%d-%H%M%S).tar.gz"
          ls -r data-*.tar.gz | tail -n +${var.keep + 1} | xargs -r rm
        SCRIPT
        ]
      }

      dynamic "volume_mount" {
        for_each = local.read_only

        content {
          volume      = volume_mount.key
          destination = "/${volume_mount.key}"
        }
      }

      resources {
        memory = 64
      }
    }
  }
}
