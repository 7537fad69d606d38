//! Reissues a member's certificates when `etcd_cert_alt_names` has a name that they lack.

use super::renew::Renewal;
use crate::address::Address;
use crate::plan::membership::classify::Settled;
use crate::plan::rolling::Source;
use crate::plan::{Job, Planner};
use crate::problem::Problem;
use crate::spec::{Kind, Purpose};
use crate::wording::enumerated;

impl Planner<'_> {
    /// These come before any join, since a missing name may be what makes a newcomer turn the member away.
    pub fn rolls_for_alt_names(&mut self, is_set_up_anew: impl Fn(&str) -> bool) -> Vec<Job> {
        let mut jobs = Vec::new();
        if self.wish.orders.left_out.contains(&Kind::Roll) || !self.cluster.voters().all(|seat| seat.is_healthy()) {
            return jobs;
        }
        for member in self.wanted_members() {
            if self.is_open_to(&member, Purpose::Renew) && !is_set_up_anew(member.host.name) {
                let roll = member.renewing(self.renewals_with_alt_names(&member));
                jobs.extend(roll.map(|roll| self.checked(&member, roll)));
            }
        }
        jobs
    }

    fn renewals_with_alt_names(&mut self, member: &Settled<'_>) -> Vec<Renewal> {
        let mut renewals = Vec::new();
        for holding in member.holdings().into_iter().filter(|holding| !holding.ports.is_empty()) {
            let wished = member.host.wish.certificate_names.iter();
            let missing: Vec<Address> = wished.filter(|name| !holding.leaf.covers(name)).cloned().collect();
            if missing.is_empty() {
                continue;
            }
            let mut issuers = self.observation.authorities.iter();
            let issuer = issuers.find(|known| !known.keys.is_empty() && holding.leaf.was_issued_by(&known.certificate));
            let Some(issuer) = issuer.filter(|_| member.host.wish.certificates.is_none() && !holding.is_hidden())
            else {
                let cause = format!("its certificate lacks {}, and scaleup can't reissue it", enumerated(missing));
                self.warn(Problem::new(cause).at(member.host.name).remedy(
                    "Set etcd_ca_key_file. Or put a certificate that has the names in etcd_certs_dir, and run \
                     `scaleup rotate-certs`.",
                ));
                continue;
            };
            let mut like = holding.leaf.clone();
            like.names.extend(missing.iter().cloned());
            let (signer, tail) = (issuer.certificate.clone().into(), holding.intermediates(member.now()));
            let renewal = holding.renewed(Source::Issue { like: like.into(), signer, tail, sponsor: None });
            renewals.push(Renewal { added_names: missing, ..renewal });
        }
        renewals
    }
}
