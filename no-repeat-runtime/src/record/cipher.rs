//! Encrypts stored responses and values with the application's keys.

use bytes::Bytes;

/// The application's encryption keys. With none, records are stored as plaintext.
#[derive(Clone, Default)]
pub(crate) struct RecordCipher {
    #[cfg(feature = "encryption")]
    pub keyring: Option<std::sync::Arc<super::keyring::Keyring>>,
}

#[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
impl RecordCipher {
    /// Returns what is stored for `record` under `key`, or `None` if encryption fails.
    pub fn encrypt(&self, key: &str, record: Bytes) -> Option<Bytes> {
        #[cfg(feature = "encryption")]
        if let Some(keyring) = &self.keyring {
            return keyring.encrypt(key, &record);
        }
        Some(record)
    }

    /// Returns the plaintext of the `value` of `key`. A value that is not encrypted is returned
    /// unchanged, and so is one that cannot be decrypted, which then fails to decode.
    pub fn decrypt(&self, key: &str, value: Bytes) -> Bytes {
        #[cfg(feature = "encryption")]
        if let Some(plaintext) = self.keyring.as_ref().and_then(|it| it.decrypt(key, &value)) {
            return plaintext;
        }
        value
    }
}
