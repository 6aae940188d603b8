"""Asking DNS questions, and a name server that stands in for a host's upstream resolver."""

import socketserver
import threading

import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.rrset


def ask(port, name, kind="A", *, host="127.0.0.1", tcp=False, source=None, **options):
    """The reply to one query. A timeout is an `OSError`, so that `wait_for` tries again."""
    query = dns.message.make_query(name, kind, **options)
    try:
        return (dns.query.tcp if tcp else dns.query.udp)(query, host, 2, port, source)
    except dns.exception.Timeout as error:
        raise TimeoutError(str(error)) from None


def records(reply):
    return sorted(str(record) for rrset in reply.answer for record in rrset)


def rcode(reply):
    return dns.rcode.to_text(reply.rcode())


class _TcpServer(socketserver.TCPServer):
    allow_reuse_address = True  # an earlier test's connections to the port may linger


class Upstream:
    """Answers on loopback with the IPv4 addresses in `names`, and NXDOMAIN for other names."""

    def __init__(self, port, names):
        self.address = f"127.0.0.1:{port}"
        self.asked = []

        def answer(wire):
            query = dns.message.from_wire(wire)
            (question,), reply = query.question, dns.message.make_response(query, True)
            self.asked.append(name := question.name.to_text(omit_final_dot=True))
            if name not in names:
                reply.set_rcode(dns.rcode.NXDOMAIN)
            elif question.rdtype == 1:
                reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", names[name]))
            return reply

        class Udp(socketserver.DatagramRequestHandler):
            def handle(self):
                self.wfile.write(answer(self.rfile.read()).to_wire())

        class Tcp(socketserver.StreamRequestHandler):
            def handle(self):
                wire = self.rfile.read(int.from_bytes(self.rfile.read(2)))
                self.wfile.write(answer(wire).to_wire(prepend_length=True))

        self._servers = [
            socketserver.UDPServer(("127.0.0.1", port), Udp),
            _TcpServer(("127.0.0.1", port), Tcp),
        ]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
