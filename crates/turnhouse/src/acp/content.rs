//! Between an editor's content blocks and the daemon's.

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource, ImageContent};
use turnhouse_protocol::{Block, BlockKind, Content, Document, ImageSource};
use url::Url;

use super::error::Error;

/// An editor cuts a sentence at each file that it mentions. The model gets the sentence whole,
/// and then what was attached.
pub(super) fn prompt(blocks: Vec<ContentBlock>) -> Result<Content, Error> {
    let (mut words, mut attached) = (String::new(), Vec::new());
    let mut say = |more: &str| {
        let is_word = |c: char| !c.is_whitespace();
        if words.ends_with(is_word) && more.starts_with(is_word) {
            words.push(' ');
        }
        words += more;
    };
    for block in blocks {
        match block {
            ContentBlock::Text(text) => say(&text.text),
            ContentBlock::Image(image) => attached.push(Block::image(image.mime_type, image.data)),
            ContentBlock::ResourceLink(link) => say(&place(&link.uri)),
            ContentBlock::Resource(embedded) => {
                let (place, block) = resource(embedded.resource)?;
                say(&place);
                attached.push(block);
            }
            _ => return Err(Error::Unsendable("audio".into())),
        }
    }
    if attached.is_empty() {
        return Ok(words.into());
    }
    let words = (!words.trim().is_empty()).then(|| Block::text(words));
    Ok(Vec::from_iter(words.into_iter().chain(attached)).into())
}

fn resource(resource: EmbeddedResourceResource) -> Result<(String, Block), Error> {
    match resource {
        EmbeddedResourceResource::TextResourceContents(file) => {
            let place = place(&file.uri);
            let text = format!("\n<attached from={place:?}>\n{}\n</attached>", file.text);
            Ok((place, Block::text(text)))
        }
        EmbeddedResourceResource::BlobResourceContents(file) => {
            let place = place(&file.uri);
            let block = match file.mime_type {
                Some(kind) if kind.starts_with("image/") => Block::image(kind, file.blob),
                Some(kind) if kind == Document::MEDIA_TYPE => {
                    Block::pdf(place.rsplit('/').next().map(str::to_owned), file.blob)
                }
                _ => return Err(Error::Unsendable(place)),
            };
            Ok((place, block))
        }
        _ => Err(Error::Unsendable("this kind of resource".into())),
    }
}

/// A file's URI becomes the path that the tools take, with its `#L3:9` if it has one.
fn place(uri: &str) -> String {
    let file = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let path = file.and_then(|url| {
        let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.display()))
    });
    path.unwrap_or_else(|| uri.to_owned())
}

/// None for a block that is neither text nor an image.
pub(super) fn shown(block: Block) -> Option<ContentBlock> {
    match block.kind {
        BlockKind::Text { text, .. } => Some(text.into()),
        BlockKind::Image { source: ImageSource::Base64 { media_type, data, .. }, .. } => {
            Some(ContentBlock::Image(ImageContent::new(data, media_type)))
        }
        _ => None,
    }
}
