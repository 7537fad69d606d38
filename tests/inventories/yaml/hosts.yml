---
all:
  vars:
    base: &base {user: admin, port: 22}
    more: &more {port: 23, zone: a}
    merged:
      <<: [*base, *more]
      user: own
    truths: [yes, No, ON, off, y, n, True, tRUE, "yes"]
    nothing: [~, null, Null, "", None]
    integers: [0123, 0o17, 089, 0x1F, 0b101, 1_000, +5, -0, 1:30, 0:30]
    fractions: [3.10, 1234., .5, -.5, 1e3, 1.0e3, 1.0e+3, 1:30.5, 3.5.16]
    tagged: [!!str 3.10, !!int "7", !!bool "yes", !unsafe "{{ not_jinja }}"]
    date: 2024-02-29
    literal: |
      two
        lines
    folded: >-
      one
      line
    quotes: ['it''s', "tab\there \u00e9", 'a # b']
    keys: {1: one, 2: two}
  hosts:
    loner:
    2001:db8::1:
  children:
    etcd:
      hosts:
        etcd-[3:4]:2222: &host
          etcd_version: 3.10
        etcd-1:
          <<: *host
          role: first
      children:
        new_etcd:
          hosts: etcd-9
    parent:
      children: etcd
    vacant:
outside:
  hosts:
    etcd-1: {role: second}
  vars:
