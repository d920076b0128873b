//! Encryption keys, and the layout of an encrypted record.

use std::fmt;

use bytes::Bytes;
use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

use super::LAYOUT;

/// The second byte of an encrypted record.
const ENCRYPTED: u8 = 5;
const NONCE_LENGTH: usize = 24;
const TAG_LENGTH: usize = 16;

/// The keys that encrypt stored responses and step values, with XChaCha20-Poly1305.
///
/// To rotate a key, first deploy every instance with the new key as a decryption key. Then make it
/// the encryption key, and keep the old one as a decryption key for the longest `expire`.
///
/// ```
/// use no_repeat_runtime::{Keyring, NoRepeat, Store};
///
/// # let (new_secret, old_secret) = ([2; 32], [1; 32]);
/// let keyring = Keyring::new(2, new_secret).with_decryption_key(1, old_secret);
/// let guard = NoRepeat::builder(Store::memory()).encrypt_records(keyring).build();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Keyring {
    /// By key id. The first one encrypts.
    ciphers: Vec<(u32, XChaCha20Poly1305)>,
}

impl Keyring {
    /// Encrypts new records with `secret`, which must be 32 random bytes. Each record names `id`.
    pub fn new(id: u32, secret: [u8; 32]) -> Self {
        Self {
            ciphers: Vec::new(),
        }
        .with_decryption_key(id, secret)
    }

    /// Also decrypts the records that name `id`, with `secret`.
    pub fn with_decryption_key(mut self, id: u32, secret: [u8; 32]) -> Self {
        self.ciphers
            .push((id, XChaCha20Poly1305::new(&secret.into())));
        self
    }

    /// Encrypts `record`. `key` is the associated data, so the result is valid under no other key.
    pub(super) fn encrypt(&self, key: &str, record: &[u8]) -> Option<Bytes> {
        let (id, cipher) = self.ciphers.first()?;
        let mut nonce = [0; NONCE_LENGTH];
        getrandom::fill(&mut nonce).ok()?;
        let mut value = Vec::with_capacity(6 + NONCE_LENGTH + record.len() + TAG_LENGTH);
        value.extend(
            [LAYOUT, ENCRYPTED]
                .into_iter()
                .chain(id.to_be_bytes())
                .chain(nonce),
        );
        let header_length = value.len();
        value.extend_from_slice(record);
        let plaintext = (&mut value[header_length..]).into();
        let tag = cipher
            .encrypt_inout_detached(&nonce.into(), key.as_bytes(), plaintext)
            .ok()?;
        value.extend_from_slice(&tag);
        Some(value.into())
    }

    /// Decrypts the `value` of `key`. Returns `None` if it is not a valid encrypted record.
    pub(super) fn decrypt(&self, key: &str, value: &[u8]) -> Option<Bytes> {
        let (id, rest) = value
            .strip_prefix(&[LAYOUT, ENCRYPTED])?
            .split_first_chunk()?;
        let (nonce, rest) = rest.split_first_chunk::<NONCE_LENGTH>()?;
        let (ciphertext, tag) = rest.split_last_chunk::<TAG_LENGTH>()?;
        let (_, cipher) = self
            .ciphers
            .iter()
            .find(|it| it.0 == u32::from_be_bytes(*id))?;
        let mut record = ciphertext.to_vec();
        let buffer = record.as_mut_slice().into();
        cipher
            .decrypt_inout_detached(nonce.into(), key.as_bytes(), buffer, tag.into())
            .ok()?;
        Some(record.into())
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.ciphers.iter().map(|(id, _)| id).collect();
        f.debug_struct("Keyring")
            .field("ids", &ids)
            .finish_non_exhaustive()
    }
}
