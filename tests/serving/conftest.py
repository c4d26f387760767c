from tests.actors.conftest import gate, probe

__all__ = ["gate", "probe"]
