"""Keeps every Python process of the manual's examples off the network, loopback included."""

import socket
import sys


def refuse_network(event, arguments):
    is_connection = event in ("socket.connect", "socket.sendto")
    is_look_up = event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
    if is_look_up or (is_connection and arguments[0].family != socket.AF_UNIX):
        # Not an OSError, after which a client would wait and try again.
        raise RuntimeError("An example may not use the network. Mark its block as `not run`")


sys.addaudithook(refuse_network)
