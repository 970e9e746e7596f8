//! Images and PDFs. One that a model cannot take is replaced in its request, and never in the store.

use std::{collections::HashSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use turnhouse_gate::audit::Loss;
use turnhouse_protocol::{
    Block, BlockKind, Content, Document, ImageSource, Message, ModelId, extension::RequestLimits,
};

use super::exclusions::{Exclusion, fingerprint};
use crate::{
    documents::{self, as_text},
    model::Route,
};

/// How much of an image's base64 is decoded to find its size. A JPEG gives that after its metadata,
/// which may hold a thumbnail.
const IMAGE_HEADER_BYTES: usize = 256 * 1024;

/// What a request lost, for the audit log and for the user.
#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) kinds: Vec<Loss>,
    pub(crate) notices: Vec<String>,
}

/// Why an attachment is not sent as it is. Each follows "since".
#[derive(Debug, thiserror::Error)]
enum Misfit {
    #[error("this model cannot take one")]
    Unsupported,
    #[error("its type is {0}")]
    MediaType(String),
    #[error("it is larger than {} MiB", .0 >> 20)]
    Bytes(usize),
    #[error("it has {width} by {height} pixels, and the most for a side is {most}")]
    Side { width: usize, height: usize, most: usize },
    #[error("it has more than {0} pages")]
    Pages(u64),
    #[error("the server rejected it")]
    Rejected,
    #[error("the server takes only {0} in a request")]
    Surplus(usize),
}

/// The attachments that a request had, newest first.
pub(super) struct Sent {
    /// The images of the turn's prompt, without which it would be another question.
    pub(super) essential: Vec<Block>,
    pub(super) optional: Vec<Block>,
}

impl Sent {
    pub(super) fn among(messages: &[Arc<Message>], prompt: Option<&Message>) -> Self {
        let of_prompt = prompt.iter().flat_map(|prompt| of(&prompt.content));
        let images = of_prompt.filter(|block| matches!(block.kind, BlockKind::Image { .. }));
        let of_prompt: HashSet<_> = images.map(identity).collect();
        let sent = messages.iter().flat_map(|message| of(&message.content)).rev().cloned();
        let (essential, optional) = sent.partition(|block| of_prompt.contains(&identity(block)));
        Self { essential, optional }
    }
}

/// The attachments of some content, those in tools' results too.
pub(crate) fn of(content: &Content) -> Vec<&Block> {
    let mut found = Vec::new();
    for block in content.blocks() {
        match &block.kind {
            BlockKind::ToolResult { content, .. } => found.extend(of(content)),
            _ => found.extend(source(block).map(|_| block)),
        }
    }
    found
}

pub(crate) fn any_in(messages: &[Arc<Message>]) -> bool {
    messages.iter().any(|message| !of(&message.content).is_empty())
}

/// Two attachments with the same data have the same identity.
pub(crate) fn identity(attachment: &Block) -> u64 {
    fingerprint(source(attachment).map(ImageSource::base64))
}

fn source(block: &Block) -> Option<&ImageSource> {
    match &block.kind {
        BlockKind::Image { source, .. } | BlockKind::Document(Document { source, .. }) => {
            Some(source)
        }
        _ => None,
    }
}

/// Decides which of a request's attachments go to its model.
pub(crate) struct Filter<'a> {
    model: &'a ModelId,
    route: &'a Route,
    rejected: &'a Exclusion,
    kept: usize,
    losses: Losses,
}

impl<'a> Filter<'a> {
    pub(crate) fn new(model: &'a ModelId, route: &'a Route, rejected: &'a Exclusion) -> Self {
        Self { model, route, rejected, kept: 0, losses: Losses::default() }
    }

    /// Puts a note in the place of each image that cannot go, and its text in that of each PDF.
    pub(crate) fn apply(mut self, messages: &mut [Arc<Message>]) -> Losses {
        // Newest first, since those are the ones to keep if there are too many.
        for message in messages.iter_mut().rev() {
            let attachments = of(&message.content).into_iter().rev();
            let mut stand_ins: Vec<_> = attachments.map(|block| self.stand_in(block)).collect();
            // A message is shared with the history, and is copied only if it has to change.
            if stand_ins.iter().any(Option::is_some) {
                replace(&mut Arc::make_mut(message).content, &mut stand_ins);
            }
        }
        self.losses
    }

    fn stand_in(&mut self, attachment: &Block) -> Option<Block> {
        let Some(misfit) = self.misfit(attachment) else {
            self.kept += 1;
            return None;
        };
        let model = self.model;
        let (loss, notice, stand_in) = match &attachment.kind {
            BlockKind::Document(document) => {
                let name = documents::name(document);
                let sent = documents::what_remains(document);
                let notice = format!("{name} is not sent, since {misfit}; {model} gets {sent}");
                (Loss::Pdfs, notice, as_text(document))
            }
            _ => {
                let notice = match misfit {
                    Misfit::Unsupported => format!("{model} takes no images, so they are left out"),
                    _ => format!("an image is left out, since {misfit}"),
                };
                (Loss::Images, notice, format!("[An image is left out, since {misfit}.]"))
            }
        };
        if !self.losses.kinds.contains(&loss) {
            self.losses.kinds.push(loss);
        }
        self.losses.notices.push(notice);
        Some(Block::text(stand_in))
    }

    fn misfit(&self, attachment: &Block) -> Option<Misfit> {
        let limits = &self.route.spec.limits;
        let foreseen = match &attachment.kind {
            BlockKind::Image { source, .. } if self.route.takes_images() => {
                image_misfit(source, limits)
            }
            BlockKind::Document(document) if self.route.takes_pdfs() => {
                limits.max_pdf_pages.filter(|most| document.pages > Some(*most)).map(Misfit::Pages)
            }
            _ => Some(Misfit::Unsupported),
        };
        foreseen
            .or_else(|| self.rejected.has(|| identity(attachment)).then_some(Misfit::Rejected))
            .or_else(|| self.rejected.most.filter(|most| self.kept >= *most).map(Misfit::Surplus))
    }
}

fn image_misfit(image: &ImageSource, limits: &RequestLimits) -> Option<Misfit> {
    let (media_type, data) = (image.media_type(), image.base64().as_bytes());
    if !limits.image_types.is_empty() && !limits.image_types.iter().any(|it| it == media_type) {
        return Some(Misfit::MediaType(media_type.to_owned()));
    }
    if let Some(most) = limits.max_image_bytes.filter(|most| data.len() > *most) {
        return Some(Misfit::Bytes(most));
    }
    let most = limits.max_image_side?;
    let header = BASE64_STANDARD.decode(&data[..data.len().min(IMAGE_HEADER_BYTES)]).ok()?;
    let imagesize::ImageSize { width, height } = imagesize::blob_size(&header).ok()?;
    (width.max(height) > most).then_some(Misfit::Side { width, height, most })
}

/// `stand_ins` has an entry for each attachment, the last one's first.
fn replace(content: &mut Content, stand_ins: &mut Vec<Option<Block>>) {
    let Content::Blocks(blocks) = content else { return };
    for block in blocks {
        if let BlockKind::ToolResult { content, .. } = &mut block.kind {
            replace(content, stand_ins);
        } else if source(block).is_some()
            && let Some(stand_in) = stand_ins.pop().flatten()
        {
            *block = stand_in;
        }
    }
}
