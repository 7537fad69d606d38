//! Members that docker or podman runs with no unit.
