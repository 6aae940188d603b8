#cloud-config
# User data for the hosts of an AWS autoscaling group, on a Debian image.
#
# Put the package and the agent/ directory from `trimtab init` in a private bucket, and let the
# instances' role read it:
#
#   aws s3 cp trimtab_*.deb s3://YOUR-BUCKET/trimtab.deb
#   aws s3 sync trimtab-cluster/agent s3://YOUR-BUCKET/agent
#
# The keys are not in this file, since any process on an instance can read its user data. The role's
# credentials are as easy to reach, so require IMDSv2 with a hop limit of 1: that keeps them from
# containers that are not on the host's network.

package_update: true
packages:
  - awscli
  - docker.io

write_files:
  # A restart of Docker then stops no container.
  - path: /etc/docker/daemon.json
    content: |
      {"live-restore": true}

  - path: /etc/trimtab.d/group.hcl
    content: |
      client {
        node_class = "workers"

        reserved {
          memory = 512
        }

        # Drain before a scale-in or a Spot reclaim takes the instance.
        termination_watch "aws" {}
      }

runcmd:
  - |
    set -e
    bucket=s3://YOUR-BUCKET
    aws s3 cp "$bucket/trimtab.deb" /var/cache/trimtab.deb
    apt-get install -y /var/cache/trimtab.deb
    (umask 077 && aws s3 sync "$bucket/agent" /etc/trimtab.d/agent)
    # The agent waits for the network and Docker. cloud-init need not wait for it.
    systemctl enable --now --no-block trimtab-agent
