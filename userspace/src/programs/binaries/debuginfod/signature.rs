//! Checks the IMA signature that a server sends with a file, for `ima:enforcing`.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use webpki::{EndEntityCert, ring};

use crate::host::entries_of;

const CERTIFICATES_VARIABLE: &str = "DEBUGINFOD_IMA_CERT_PATH";
/// Where distributions install the certificates of the keys that sign their packages' files.
const USUAL_CERTIFICATES: &str = "/etc/keys/ima";
/// The first bytes of an IMA digital signature of version 2 over a SHA-256 digest. The key's id and the signature's
/// length follow them.
const SIGNATURE_START: [u8; 3] = [3, 2, 4];
const KEY_ID_AND_LENGTH_BYTES: usize = 6;

/// Checks that the key of a trusted certificate signed `contents`. `header` is the value of the server's
/// `X-DEBUGINFOD-IMASIGNATURE` header, which is in hex.
pub fn verify(contents: &[u8], header: Option<&[u8]>) -> Result<()> {
    let bytes = hex::decode(header.context("it sent no IMA signature")?).unwrap_or_default();
    let signature =
        bytes.strip_prefix(&SIGNATURE_START).and_then(|rest| rest.get(KEY_ID_AND_LENGTH_BYTES..));
    let signature = signature.context("its IMA signature is not one over a SHA-256 digest")?;
    let algorithms =
        [ring::ECDSA_P256_SHA256, ring::ECDSA_P384_SHA256, ring::RSA_PKCS1_2048_8192_SHA256];
    let has_signed = |certificate: &CertificateDer| {
        EndEntityCert::try_from(certificate).is_ok_and(|signer| {
            algorithms
                .iter()
                .any(|&algorithm| signer.verify_signature(algorithm, contents, signature).is_ok())
        })
    };
    ensure!(
        certificates().iter().any(has_signed),
        "no certificate in {CERTIFICATES_VARIABLE} verifies its IMA signature"
    );
    Ok(())
}

/// Reads the trusted certificates. Each file may be in PEM or in DER.
fn certificates() -> Vec<CertificateDer<'static>> {
    let folders = env::var_os(CERTIFICATES_VARIABLE).unwrap_or(USUAL_CERTIFICATES.into());
    let files =
        env::split_paths(&folders).flat_map(|folder| entries_of(&folder)).map(|entry| entry.path());
    let contents = files.filter(|path| path.is_file()).filter_map(|path| fs::read(path).ok());
    contents
        .map(|bytes| CertificateDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into()))
        .collect()
}
