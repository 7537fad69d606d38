//! Makes CAs and certificates with openssl, as another installer would have made them.

use super::Lab;

impl Lab {
    /// Makes a CA in `pki/NAME.crt` and `pki/NAME.key`. Its subject repeats attributes, as a corporate CA's does.
    pub fn make_ca(&self, name: &str) {
        self.sh(&format!(
            "mkdir -p pki/issued; touch pki/index
             openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -keyout pki/{name}.key -out pki/{name}.crt \
               -subj /DC=com/DC=example/OU=a/OU=b/CN={name}
             openssl rsa -traditional -in pki/{name}.key -out pki/{name}.key"
        ))
        .exits(0);
    }

    /// Gives a member new certificates from the cluster's CA. `options` are passed to `openssl ca`.
    pub fn reissue(&self, host: &str, options: &str) {
        self.issue("ca", "pki/own", &format!("IP:{},DNS:{host}", super::ip(host)), "serverAuth,clientAuth", options);
        for (stem, ending) in ["server", "peer"].into_iter().flat_map(|stem| [(stem, "crt"), (stem, "key")]) {
            self.put(host, &format!("/etc/etcd/{stem}.{ending}"), &self.read(&format!("pki/own.{ending}")));
        }
    }

    /// Issues a certificate from `ca`, as `STEM.crt` and `STEM.key`. `options` are passed to `openssl ca`.
    pub fn issue(&self, ca: &str, stem: &str, names: &str, usages: &str, options: &str) {
        let alternative_names = if names.is_empty() { String::new() } else { format!("subjectAltName={names}") };
        self.write(
            "pki/openssl.cnf",
            &format!(
                "[ca]\ndefault_ca=own\n[own]\ndatabase=pki/index\nnew_certs_dir=pki/issued\nrand_serial=yes\ncrlnumber=pki/crl-number\nunique_subject=no\n\
                 default_md=sha256\ndefault_days=1825\npolicy=any\nx509_extensions=leaf\n[any]\ncommonName=supplied\n\
                 [leaf]\nextendedKeyUsage={usages}\n{alternative_names}\n"
            ),
        );
        self.write("pki/crl-number", "01\n");
        self.sh(&format!(
            "mkdir -p $(dirname {stem})
             openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {stem}.key -out pki/request -subj /CN=lab
             openssl ca -batch -notext -config pki/openssl.cnf -cert pki/{ca}.crt -keyfile pki/{ca}.key \
               -in pki/request -out {stem}.crt {options}"
        ))
        .exits(0);
    }

    /// Makes the cluster's CA, and a client certificate for an application that was there before scaleup.
    pub fn make_cluster_ca(&self) {
        self.make_ca("ca");
        self.issue("ca", "pki/app", "", "clientAuth", "");
    }

    /// Fetches the CA certificate and a client certificate from scaleup, so that etcdctl can reach a cluster whose CA
    /// scaleup made.
    pub fn fetch_client_cert(&self) {
        self.scaleup("client-cert app --dest-dir pki").exits(0);
    }
}
