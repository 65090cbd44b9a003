//! A key that checks signatures. Its type decides which algorithms it takes: a token only picks among those.

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::DecodingKey;
use p521::ecdsa::signature::Verifier;
use serde::Deserialize;
use x509_cert::der::asn1::UintRef;
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Decode, asn1::SequenceOf};
use x509_cert::spki::SubjectPublicKeyInfoRef;

use super::token::Token;

const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;
const KEY_TYPES: &str = "RSA, EC on P-256, P-384 or P-521, or Ed25519";

enum Material {
    Ring(DecodingKey),
    /// ring lacks this curve, and Pulsar offers it.
    P521(Box<p521::ecdsa::VerifyingKey>),
}

pub struct VerifyingKey {
    material: Material,
    algorithms: Vec<&'static str>,
}

/// A JSON Web Key, as an OpenID provider publishes it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WebKey {
    pub kid: Option<String>,
    kty: String,
    #[serde(rename = "use")]
    purpose: Option<String>,
    alg: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

fn decode(text: &str) -> anyhow::Result<Vec<u8>> {
    Ok(BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('='))?)
}

impl VerifyingKey {
    fn new(key: DecodingKey, algorithms: &[&'static str]) -> VerifyingKey {
        VerifyingKey { material: Material::Ring(key), algorithms: algorithms.into() }
    }

    pub fn from_secret(secret: &[u8]) -> VerifyingKey {
        VerifyingKey::new(DecodingKey::from_secret(secret), &["HS256", "HS384", "HS512"])
    }

    fn rsa(modulus: &[u8], exponent: &[u8]) -> anyhow::Result<VerifyingKey> {
        let modulus = modulus.strip_prefix(&[0]).unwrap_or(modulus);
        ensure!(RSA_BYTES.contains(&modulus.len()), "an RSA key has 2048 to 8192 bits, not {}", modulus.len() * 8);
        let key = DecodingKey::from_rsa_raw_components(modulus, exponent);
        Ok(VerifyingKey::new(key, &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]))
    }

    fn on_curve(curve: &str, point: &[u8]) -> anyhow::Result<VerifyingKey> {
        Ok(match (curve, point.len()) {
            ("P-256", 65) => VerifyingKey::new(DecodingKey::from_ec_der(point), &["ES256"]),
            ("P-384", 97) => VerifyingKey::new(DecodingKey::from_ec_der(point), &["ES384"]),
            ("Ed25519", 32) => VerifyingKey::new(DecodingKey::from_ed_der(point), &["EdDSA"]),
            ("P-521", _) => {
                let key =
                    p521::ecdsa::VerifyingKey::from_sec1_bytes(point).map_err(|_| anyhow!("it is not on P-521"))?;
                VerifyingKey { material: Material::P521(Box::new(key)), algorithms: vec!["ES512"] }
            }
            _ => bail!("it is not {KEY_TYPES}"),
        })
    }

    pub fn from_der(der: &[u8]) -> anyhow::Result<VerifyingKey> {
        let not_a_key =
            |_| anyhow!("it is no public key in DER, Base64 or PEM; `openssl pkey -pubout` makes one of a private key");
        let info = SubjectPublicKeyInfoRef::from_der(der).map_err(not_a_key)?;
        let bits = info.subject_public_key.raw_bytes();
        let curve = match (info.algorithm.oid, info.algorithm.parameters_oid().ok()) {
            (rfc5912::RSA_ENCRYPTION, _) => {
                let numbers = SequenceOf::<UintRef, 2>::from_der(bits).map_err(not_a_key)?;
                let (modulus, exponent) = numbers.get(0).zip(numbers.get(1)).context("the RSA key is incomplete")?;
                return VerifyingKey::rsa(modulus.as_bytes(), exponent.as_bytes());
            }
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => "P-256",
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => "P-384",
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_521_R_1)) => "P-521",
            (rfc8410::ID_ED_25519, _) => "Ed25519",
            _ => "another",
        };
        VerifyingKey::on_curve(curve, bits)
    }

    /// Never a secret: whoever can read a published one could sign with it.
    pub fn from_web_key(web: &WebKey) -> anyhow::Result<VerifyingKey> {
        ensure!(web.purpose.as_deref().is_none_or(|purpose| purpose == "sig"), "it is not for signatures");
        let mut key = match web.kty.as_str() {
            "RSA" => VerifyingKey::rsa(&decode(&web.n)?, &decode(&web.e)?)?,
            "EC" => VerifyingKey::on_curve(&web.crv, &[vec![4], decode(&web.x)?, decode(&web.y)?].concat())?,
            "OKP" => VerifyingKey::on_curve(&web.crv, &decode(&web.x)?)?,
            _ => bail!("it is not {KEY_TYPES}"),
        };
        key.algorithms.retain(|algorithm| web.alg.as_deref().is_none_or(|only| only == *algorithm));
        Ok(key)
    }

    pub(super) fn has_signed(&self, token: &Token) -> bool {
        let Some(algorithm) = self.algorithms.iter().find(|algorithm| **algorithm == token.algorithm) else {
            return false;
        };
        match &self.material {
            Material::Ring(key) => algorithm.parse().is_ok_and(|algorithm| {
                jsonwebtoken::crypto::verify(token.signature, token.signed.as_bytes(), key, algorithm).unwrap_or(false)
            }),
            Material::P521(key) => {
                let signature =
                    decode(token.signature).ok().and_then(|bytes| p521::ecdsa::Signature::from_slice(&bytes).ok());
                signature.is_some_and(|signature| key.verify(token.signed.as_bytes(), &signature).is_ok())
            }
        }
    }
}
