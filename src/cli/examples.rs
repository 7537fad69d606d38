//! What each `--help` ends with.

pub const MAIN: &str = "\
Examples:
  scaleup -i hosts --dry-run --diff  # See what would change
  scaleup -i hosts                   # Create, grow, repair or upgrade
  scaleup -i hosts --replace etcd-2  # Rebuild a member whose data is damaged
  scaleup -i hosts status            # Show the cluster's health
  scaleup -i hosts snapshot etcd.db  # Save a snapshot
  scaleup -i hosts recover           # Regain quorum from a survivor

Exit status:
  0  Done, nothing to do, or a plan printed
  1  Failed part-way
  2  Bad usage or input
  3  Refused; the cluster is untouched
  4  Changes are pending (--dry-run --exit-code)";

pub const STATUS: &str = "\
Examples:
  scaleup -i hosts status             # Exits with 3 if etcd is unhealthy
  scaleup -i hosts status --watch=5s  # A live table
  scaleup -i hosts status --output prometheus > etcd.prom";

pub const RECOVER: &str = "\
Examples:
  scaleup -i hosts recover --dry-run  # See which member would be kept
  scaleup -i hosts recover --assume-dead etcd-1,etcd-2
  scaleup -i hosts recover --from-snapshot etcd.db
  scaleup -i hosts recover --from-backup --at-time '10m ago'
  scaleup -i hosts recover --from-backup --at-revision 812 --prefix /app/";

pub const BACKUP: &str = "\
Examples:
  scaleup -i hosts backup           # Save one snapshot
  scaleup -i hosts backup --follow  # Then save every change
  scaleup -i hosts backup list
  scaleup -i hosts backup verify
  scaleup -i hosts backup export etcd.db --at-time 2027-01-31T14:05:00Z
  scaleup -i hosts recover --from-backup  # Restore it";

pub const RESTART: &str = "\
Examples:
  scaleup -i hosts restart                 # Every member
  scaleup -i hosts restart --limit etcd-2  # Only etcd-2";

pub const DEFRAG: &str = "\
Examples:
  scaleup -i hosts defrag --dry-run  # See how much space would be freed
  scaleup -i hosts defrag --yes
  scaleup -i hosts defrag --compact  # Discard the history too";

pub const USAGE: &str = "\
Examples:
  scaleup -i hosts usage
  scaleup -i hosts usage --prefix /registry/secrets/
  scaleup -i hosts usage --from-backup --at-time '1d ago'
  scaleup usage --from-snapshot etcd.db";

pub const CLEAN: &str = "\
Examples:
  scaleup -i hosts clean --older-than 30d --dry-run  # See what would go
  scaleup -i hosts clean --older-than 30d";

pub const AUTOPILOT: &str = "\
Examples:
  scaleup -i hosts autopilot        # Only report what it would do
  scaleup -i hosts autopilot --yes --listen 127.0.0.1:9379";

pub const ROTATE_CERTS: &str = "\
Examples:
  scaleup -i hosts rotate-certs --expiring-within 30d --yes  # For a timer
  scaleup -i hosts rotate-certs --ca                         # Use a new CA
  scaleup -i hosts rotate-certs --drop-old-ca                # Drop the old CA";

pub const GATHER: &str = "\
Examples:
  scaleup -i hosts gather evidence.tar.gz
  scaleup -i hosts --dry-run --facts evidence.tar.gz  # Plan from it";

pub const SNAPSHOT: &str = "\
Examples:
  scaleup -i hosts snapshot etcd.db
  scaleup -i hosts snapshot etcd.db --with-ca  # With the CA and its key";

pub const GUARD: &str = "\
Examples:
  scaleup -i hosts guard etcd-1                  # Is it safe to take down?
  scaleup -i hosts guard etcd-1 --wait --reboot  # Reboot it once that is safe
  scaleup -i hosts guard etcd-1 -- ssh etcd-1 dnf -y upgrade
  scaleup -i hosts guard --manifests > guard.yaml";

pub const CLIENT_CERT: &str = "\
Example:
  scaleup -i hosts client-cert backup --dest-dir certs";

pub const RENDER: &str = "\
Example:
  scaleup -i hosts render --dest-dir trees -e etcd_version=3.5.16";

pub const INVENTORY: &str = "\
Examples:
  scaleup -i hosts inventory --list
  scaleup -i hosts inventory --host etcd-1";

pub const INIT: &str = "\
Example:
  scaleup init my-cluster";

pub const COMPLETIONS: &str = "\
Example:
  scaleup completions bash > /etc/bash_completion.d/scaleup";

pub const MANUAL: &str = "\
Example:
  scaleup manual --dest-dir /usr/local/share/man/man1";
