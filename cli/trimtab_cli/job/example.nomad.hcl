# A first job. It needs no image and no download: only a node with the raw_exec driver on,
# such as the one that `trimtab agent -dev` starts.
#
#   trimtab job run example.nomad.hcl
#   trimtab alloc logs -f -job example
#   trimtab job scale example 4
#   trimtab job stop example

# Change it with: trimtab job run -var greeting=Ahoy example.nomad.hcl
variable "greeting" {
  type    = string
  default = "Hello"
}

job "example" {
  # A service runs until it is stopped. The others are "batch", "system" and "sysbatch".
  type = "service"

  # A group's tasks run together on one node. Its allocations spread over the nodes.
  group "greeters" {
    count = 2

    # A new version replaces one allocation at a time, and is reverted if it is unhealthy.
    update {
      max_parallel     = 1
      min_healthy_time = "2s"
      auto_revert      = true
    }

    task "greet" {
      # For a container, write this instead:
      #
      #   driver = "docker"
      #   config {
      #     image = "nginx:alpine"
      #   }
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$GREETING from $HOST\"; sleep 5; done"]
      }

      env {
        GREETING = var.greeting
        HOST     = "${node.unique.name}"
      }

      # The resources reserved for each allocation, in MHz and MB.
      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
