#!/usr/bin/env bash
# Shows that the simulation notices a broken safety check. It copies the source, and puts a switch into the copy for each
# check below. It builds that copy once, turns on one switch at a time, and expects a simulated job to fail.
set -euo pipefail

cd "$(dirname "$0")/.."
copy=target/mutants
rm -rf "$copy"
mkdir -p "$copy"
cp -r Cargo.toml Cargo.lock src playbooks templates inventories tests "$copy"

mutants=()

# Arguments: the mutant's name, the job that must catch it, a file, a text in it, and the text's replacement. In the
# replacement, BROKEN is true while the mutant is on, and ORIGINAL is the text.
mutant() {
  local source replacement=${5//BROKEN/"std::env::var(\"MUTANT\").is_ok_and(|name| name == \"$1\")"}
  source=$(<"$copy/src/$3")
  [[ $source == *"$4"* ]] || { echo "src/$3 no longer has this text: $4" >&2 && exit 1; }
  printf '%s\n' "${source/"$4"/"${replacement//ORIGINAL/"$4"}"}" >"$copy/src/$3"
  mutants+=("$1 $2")
}

mutant no-quorum-check-before-a-change change_a_setting gate/mod.rs \
  'voters.permit(change, has_snapshot)' 'if BROKEN { Ok(()) } else { ORIGINAL }'
mutant no-wait-for-an-election change_a_setting gate/stop.rs \
  'self.await_election(id).await;' 'if !BROKEN { ORIGINAL }'
mutant recover-from-the-oldest-survivor recover plan/recovery/from_survivor.rs \
  'std::cmp::Reverse(one.position),' 'if BROKEN { one.position } else { None }, ORIGINAL'
mutant a-dry-run-goes-ahead upgrade reconcile/session.rs \
  'self.context.policy.is_dry_run ||' '!BROKEN && ORIGINAL'
mutant changes-are-not-recorded shrink_to_one gate/mod.rs \
  'self.changes.update(|changes| changes + 1);' 'if !BROKEN { ORIGINAL }'

# The copy shares the built dependencies. With the same profile it would share the name of the test binary too, and cargo
# would later take the copy's binary for an up-to-date build of the real source.
run_job() {
  cargo test --quiet --locked --manifest-path "$copy/Cargo.toml" --target-dir target \
    --config profile.test.package.scaleup.debug=false --bin scaleup -- --exact "simulation::tests::$1"
}

# With no switch on, the jobs must pass. Otherwise a copy that doesn't build would seem to catch every mutant.
for job in $(printf '%s\n' "${mutants[@]#* }" | sort -u); do
  output=$(run_job "$job" 2>&1) || { echo "$output" >&2 && exit 1; }
done

status=0
for entry in "${mutants[@]}"; do
  read -r name job <<<"$entry"
  if output=$(MUTANT=$name run_job "$job" 2>&1); then
    echo "$name: NOT CAUGHT by $job"
    status=1
  else
    echo "$name: caught by $job: $(grep -m 1 -A 1 'panicked at' <<<"$output" | tail -n 1)"
  fi
done
exit "$status"
