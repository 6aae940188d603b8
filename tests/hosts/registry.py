"""A private image registry on one of the machines."""

import bcrypt

ADDRESS = "registry:5000"
IMAGE = f"{ADDRESS}/shop/busybox:1"
USER, PASSWORD = "shop", "open-sesame"

_CONFIG = """
version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/docker-registry}}
http: {addr: ":5000"}
auth: {htpasswd: {realm: registry, path: /etc/docker/registry/htpasswd}}
"""


def serve_registry(machine, image):
    """Start the registry, and publish an image from the outer Docker engine as IMAGE."""
    hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
    machine.write("/etc/docker/registry/htpasswd", f"{USER}:{hashed}\n")
    machine.write("/etc/docker/registry/config.yml", _CONFIG)
    machine.run(
        f"""
        systemctl start docker-registry
        docker load
        docker tag {image.id} {IMAGE}
        until docker login -u {USER} -p {PASSWORD} {ADDRESS}; do sleep 0.2; done
        docker push {IMAGE}
        """,
        input=b"".join(image.save()),
    )
