"""How the service stands up to hostile requests, overload and a dying replica. Loopback and Linux only."""
