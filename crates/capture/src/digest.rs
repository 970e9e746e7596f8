use std::{
    collections::HashMap,
    fs, io,
    sync::{Arc, OnceLock, Weak},
};

use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;
use turnhouse_home::{Home, files};
use turnhouse_protocol::{Message, extension::ProviderRequest};

use crate::piece::{Hash, Piece, original_head, settings};

/// What to do about a key that cannot be used.
pub const KEY_ADVICE: &str = "restore it from a backup, or move it away, after which older copies of requests no longer verify";
const KEY_BYTES: usize = 32;
/// A shorter history is quicker to hash again than to remember.
const MIN_REMEMBERED_MESSAGES: usize = 8;
const MIN_REMEMBERED_BYTES: u64 = 4096;

/// Gives requests their digests. Those are keyed, so that nobody who has only the log can test a guess at a prompt.
pub struct Digester {
    home: Home,
    keyed: OnceLock<Hmac<Sha256>>,
    known: Mutex<Known>,
}

pub struct Digested {
    pub digest: String,
    pub bytes: u64,
    /// Of each piece, in order. Those of an original come last.
    pub(crate) hashes: Vec<Hash>,
}

/// The pieces of messages that are in memory, by address. The weak pointer keeps an address from being used again.
#[derive(Default)]
struct Known {
    pieces: HashMap<usize, (Weak<Message>, Piece)>,
    /// How many there were after the last sweep.
    swept: usize,
}

impl Digester {
    /// It makes the home's key now, if need be, so that no turn waits for that.
    pub fn new(home: &Home) -> Self {
        let digester = Self { home: home.clone(), keyed: OnceLock::new(), known: Mutex::default() };
        // A failure is met again at the first request.
        let _ = digester.keyed();
        digester
    }

    /// It fails only if the home's key cannot be read or made.
    pub fn digest(&self, request: &ProviderRequest, tools: Piece) -> io::Result<Digested> {
        let fixed = [Piece::of(&settings(request)), Piece::of(&request.system_prompt), tools];
        let mut pieces = [&fixed[..], &self.pieces_of(&request.messages)].concat();
        let mut bytes = pieces.iter().map(|piece| piece.bytes).sum();
        if let Some(original) = &request.original {
            let start = pieces.len();
            pieces.extend(original_head(original).iter().chain(&original.history).map(Piece::of));
            // Only one of the two is sent.
            bytes = pieces[start..].iter().map(|piece| piece.bytes).sum::<u64>().max(bytes);
        }
        let hashes = Vec::from_iter(pieces.iter().map(|piece| piece.hash));
        Ok(Digested { digest: finish(self.keyed()?, &hashes), bytes, hashes })
    }

    fn pieces_of(&self, messages: &[Arc<Message>]) -> Vec<Piece> {
        let address = |message: &Arc<Message>| Arc::as_ptr(message).addr();
        let found = {
            let known = &self.known.lock().pieces;
            Vec::from_iter(
                messages.iter().map(|it| known.get(&address(it)).map(|(_, piece)| *piece)),
            )
        };
        let hash = |message: &Arc<Message>| {
            let piece = Piece::of(message);
            if messages.len() >= MIN_REMEMBERED_MESSAGES || piece.bytes >= MIN_REMEMBERED_BYTES {
                self.known.lock().add(address(message), (Arc::downgrade(message), piece));
            }
            piece
        };
        found
            .into_iter()
            .zip(messages)
            .map(|(piece, it)| piece.unwrap_or_else(|| hash(it)))
            .collect()
    }

    fn keyed(&self) -> io::Result<Hmac<Sha256>> {
        if let Some(keyed) = self.keyed.get() {
            return Ok(keyed.clone());
        }
        // Two first requests must not each make a key.
        let _alone = self.known.lock();
        if !self.home.digest_key().try_exists()? {
            let mut key = [0; KEY_BYTES];
            getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
            files::replace(&self.home.digest_key(), &key)?;
        }
        let keyed = read_key(&self.home)?;
        Ok(self.keyed.get_or_init(|| keyed).clone())
    }
}

impl Known {
    fn add(&mut self, address: usize, entry: (Weak<Message>, Piece)) {
        if self.pieces.len() > 2 * self.swept + 64 {
            self.pieces.retain(|_, (message, _)| message.strong_count() > 0);
            self.pieces.shrink_to_fit();
            self.swept = self.pieces.len();
        }
        self.pieces.insert(address, entry);
    }
}

/// One that is missing is no fault, since it is made when it is needed.
pub fn check_key(home: &Home) -> io::Result<()> {
    if home.digest_key().try_exists()? { read_key(home).map(drop) } else { Ok(()) }
}

pub(crate) fn read_key(home: &Home) -> io::Result<Hmac<Sha256>> {
    let key = Some(fs::read(home.digest_key())?).filter(|key| key.len() == KEY_BYTES);
    let keyed = key.and_then(|key| Hmac::new_from_slice(&key).ok());
    keyed.ok_or_else(|| io::Error::other("it is not a key of 32 bytes"))
}

pub(crate) fn finish(keyed: Hmac<Sha256>, hashes: &[Hash]) -> String {
    let digest = keyed.chain_update(hashes.as_flattened()).finalize().into_bytes();
    format!("hmac-sha256:{}", hex::encode(digest))
}
