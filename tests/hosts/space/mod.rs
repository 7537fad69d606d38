//! Tests the commands that show and free space: in the database, and on the hosts' disks.

mod clean;
mod history;
mod usage;
