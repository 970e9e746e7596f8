//! Between an editor's content blocks and the daemon's.

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource, ImageContent};
use turnhouse_protocol::{Block, BlockKind, Content, Document, ImageSource};
use url::Url;

use crate::error::Error;

/// An editor cuts a sentence at each file that it mentions. The model gets the sentence whole,
/// and then what was attached.
pub(crate) fn prompt(blocks: Vec<ContentBlock>) -> Result<Content, Error> {
    let mut words = String::new();
    let mut attached = Vec::new();
    let mut append = |more: &str| {
        let is_word = |c: char| !c.is_whitespace();
        if words.ends_with(is_word) && more.starts_with(is_word) {
            words.push(' ');
        }
        words += more;
    };
    for block in blocks {
        match block {
            ContentBlock::Text(text) => append(&text.text),
            ContentBlock::Image(image) => attached.push(Block::image(image.mime_type, image.data)),
            ContentBlock::ResourceLink(link) => append(&location(&link.uri)),
            ContentBlock::Resource(embedded) => {
                let (location, block) = resource(embedded.resource)?;
                append(&location);
                attached.push(block);
            }
            _ => return Err(Error::Unsendable("audio".into())),
        }
    }
    if attached.is_empty() {
        return Ok(words.into());
    }
    if !words.trim().is_empty() {
        attached.insert(0, Block::text(words));
    }
    Ok(attached.into())
}

/// An embedded resource's location, and its content as a block.
fn resource(resource: EmbeddedResourceResource) -> Result<(String, Block), Error> {
    match resource {
        EmbeddedResourceResource::TextResourceContents(file) => {
            let location = location(&file.uri);
            let text = format!("\n<attached from={location:?}>\n{}\n</attached>", file.text);
            Ok((location, Block::text(text)))
        }
        EmbeddedResourceResource::BlobResourceContents(file) => {
            let location = location(&file.uri);
            let block = match file.mime_type {
                Some(kind) if kind.starts_with("image/") => Block::image(kind, file.blob),
                Some(kind) if kind == Document::MEDIA_TYPE => {
                    Block::pdf(location.rsplit('/').next().map(str::to_owned), file.blob)
                }
                _ => return Err(Error::Unsendable(location)),
            };
            Ok((location, block))
        }
        _ => Err(Error::Unsendable("this kind of resource".into())),
    }
}

/// A file's URI becomes the path that the tools take, with its `#L3:9` if it has one.
fn location(uri: &str) -> String {
    let file = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let path = file.and_then(|url| {
        let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.display()))
    });
    path.unwrap_or_else(|| uri.to_owned())
}

/// A block as an editor takes it. `None` if it is neither text nor an image.
pub(crate) fn for_editor(block: Block) -> Option<ContentBlock> {
    match block.kind {
        BlockKind::Text { text, .. } => Some(text.into()),
        BlockKind::Image { source: ImageSource::Base64 { media_type, data, .. }, .. } => {
            Some(ContentBlock::Image(ImageContent::new(data, media_type)))
        }
        _ => None,
    }
}
