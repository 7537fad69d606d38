//! Tests inventories that hold several clusters, on separate hosts or on the same ones.

mod kubespray;
mod named;
