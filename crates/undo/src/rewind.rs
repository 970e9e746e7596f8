//! Putting files back as they were before some changes.

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
};

use turnhouse_home::Durability;

use crate::{
    Author, Result, Undo, UndoError,
    changes::{self, Change, Changes},
    db::run,
    place::Place,
    seen,
    state::{self, Gap, Kind, State},
};

/// How many changes are recorded in one transaction.
const BATCH: usize = 2000;

#[derive(Default)]
pub struct Rewound {
    pub restored: Vec<Restored>,
    /// One that went back part of the way is in both lists.
    pub kept: Vec<(PathBuf, Obstacle)>,
}

pub struct Restored {
    pub path: PathBuf,
    /// It is one, or was.
    pub is_folder: bool,
    /// Nothing was there before.
    pub is_removed: bool,
}

/// Why a path is not as it was before the changes.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("someone else has changed it since")]
    ChangedSince,
    #[error("someone else changed it in between, so only the changes after that are undone")]
    ChangedBetween,
    #[error("it holds files that are kept")]
    NotEmpty,
    #[error("its folder is gone")]
    NoFolder,
    #[error("{0}")]
    Gap(Gap),
    #[error("it cannot be put back: {0}")]
    Failed(#[from] UndoError),
}

/// One path's way back.
struct Step<'a> {
    path: &'a Path,
    from: State,
    to: State,
    /// As it was when `from` was read.
    stamp: Option<i64>,
    /// Of its record.
    id: i64,
    outcome: std::result::Result<(), Obstacle>,
}

impl Undo {
    /// What it changes is recorded as `author`'s, before any of it is done.
    pub fn rewind(&self, author: &Author, changes: &Changes) -> Result<Rewound> {
        let mut rewound = Rewound::default();
        let mut steps = Vec::new();
        // From the bottom up, since a folder has to stay, or come back, for what is to be in it.
        let mut needed = HashSet::new();
        for (path, changes) in changes.by_path.iter().rev() {
            match self.present(path, changes) {
                Ok((from, stamp)) => {
                    let (to, obstacle) = walk_back(from, changes, needed.contains(&**path));
                    rewound.kept.extend(obstacle.map(|obstacle| (path.clone(), obstacle)));
                    if to.unwrap_or(from).kind() != Kind::Absent {
                        needed.extend(path.ancestors().skip(1));
                    }
                    steps.extend(to.map(|to| Step::new(path, from, to, stamp)));
                }
                Err(error) => rewound.kept.push((path.clone(), error.into())),
            }
        }
        steps.extend(self.read_only_folders(&steps));
        steps.sort_by_key(|step| step.path);
        self.record_steps(author, &mut steps)?;

        // Folders are opened up first and closed last, since their modes may forbid what comes between.
        apply(steps.iter_mut(), Step::open_up);
        apply(steps.iter_mut().rev(), Step::clear);
        apply(steps.iter_mut(), |step, place| step.fill(place, self));
        for step in steps.iter_mut().rev() {
            step.close();
        }

        self.settle_steps(author, &steps)?;
        for Step { path, from, to, outcome, .. } in steps {
            match outcome {
                _ if from.matches(&to) => {}
                Ok(()) => {
                    let is_folder = [from, to].iter().all(|it| it.digest.is_none());
                    let is_removed = to.kind() == Kind::Absent;
                    rewound.restored.push(Restored {
                        path: path.to_owned(),
                        is_folder,
                        is_removed,
                    });
                }
                Err(obstacle) => {
                    rewound.kept.retain(|(kept, _)| kept != path);
                    rewound.kept.push((path.to_owned(), obstacle));
                }
            }
        }
        rewound.kept.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(rewound)
    }

    /// Steps that change nothing, and only have these steps' folders opened up for them.
    fn read_only_folders<'a>(&self, steps: &[Step<'a>]) -> Vec<Step<'a>> {
        let replace =
            |step: &&Step<'_>| [step.from, step.to].iter().any(|it| it.kind() != Kind::Folder);
        let mut folders =
            HashSet::<_>::from_iter(steps.iter().filter(replace).filter_map(|it| it.path.parent()));
        steps.iter().for_each(|step| _ = folders.remove(step.path));
        let step = |folder| {
            let (state, stamp) = self.present(folder, &[]).ok()?;
            let is_read_only = state.kind() == Kind::Folder && state.permissions() & 0o200 == 0;
            is_read_only.then(|| Step::new(folder, state, state, stamp))
        };
        folders.into_iter().filter_map(step).collect()
    }

    /// The path's state and stamp. It is read only if a change to it could be undone.
    fn present(&self, path: &Path, changes: &[Change]) -> io::Result<(State, Option<i64>)> {
        let last = changes.last().filter(|last| last.gap.is_some() && !last.before.is_known());
        let max_bytes = if last.is_some() { 0 } else { self.limits().max_file_bytes() };
        let Some(place) = Place::of(path)? else { return Ok(Default::default()) };
        let Some(stat) = place.stat()? else { return Ok(Default::default()) };
        Ok((place.read_as(&stat, max_bytes)?.state, Some(state::stamp(&stat))))
    }

    fn record_steps(&self, author: &Author, steps: &mut [Step<'_>]) -> Result<()> {
        steps.chunks_mut(BATCH).try_for_each(|steps| {
            self.db.write(Durability::Synced, |db| {
                changes::enter_turn(db, author)?;
                for step in steps {
                    step.id = changes::insert(db, &author.turn_id, step.path, &step.change())?;
                }
                Ok(())
            })
        })
    }

    /// Takes the records of the steps that failed back out.
    fn settle_steps(&self, author: &Author, steps: &[Step<'_>]) -> Result<()> {
        steps.chunks(BATCH).try_for_each(|steps| {
            self.db.write(Durability::Written, |db| {
                steps.iter().try_for_each(|step| match step.outcome {
                    Ok(()) => seen::follow(db, &author.session_id, step.path, &step.change()),
                    Err(_) => run(db, "DELETE FROM changes WHERE id = ?", [step.id]).map(drop),
                })
            })
        })
    }
}

/// The earliest state that can be reached from `present` without losing anyone else's work, unless that
/// is the present one, and what stops it from going further.
fn walk_back(
    present: State,
    changes: &[Change],
    must_be_a_folder: bool,
) -> (Option<State>, Option<Obstacle>) {
    let mut reached = present;
    let mut earliest_folder = None;
    let mut obstacle = None;
    for change in changes.iter().rev() {
        let is_folder = reached.kind() == Kind::Folder;
        earliest_folder = is_folder.then_some(reached).or(earliest_folder);
        match change.gap {
            None if reached.matches(&change.after) => reached = change.before,
            // It never happened, or has been undone by hand.
            gap if reached.matches(&change.before) && !(gap.is_some() && is_folder) => {}
            gap => {
                obstacle = Some(gap.map_or(Obstacle::ChangedSince, Obstacle::Gap));
                break;
            }
        }
    }
    if let Some(folder) =
        earliest_folder.filter(|_| must_be_a_folder && reached.kind() != Kind::Folder)
    {
        reached = folder;
        obstacle = Some(Obstacle::NotEmpty);
    }
    let has_moved = reached.is_known() && !reached.matches(&present);
    let is_at_the_start = changes.first().is_some_and(|first| {
        reached.matches(&first.before) && (first.gap.is_none() || reached.kind() != Kind::Folder)
    });
    let obstacle = match obstacle {
        _ if is_at_the_start => None,
        Some(Obstacle::ChangedSince) if has_moved => Some(Obstacle::ChangedBetween),
        other => other,
    };
    (has_moved.then_some(reached), obstacle)
}

type Outcome = std::result::Result<(), Obstacle>;

/// Has each step that has not failed take its next part.
fn apply<'a, 'b: 'a>(
    steps: impl Iterator<Item = &'a mut Step<'b>>,
    part: impl Fn(&Step<'b>, Option<Place>) -> Outcome,
) {
    for step in steps.filter(|step| step.outcome.is_ok()) {
        step.outcome = Place::of(step.path).map_err(Into::into).and_then(|place| part(step, place));
    }
}

impl<'a> Step<'a> {
    fn new(path: &'a Path, from: State, to: State, stamp: Option<i64>) -> Self {
        Self { path, from, to, stamp, id: 0, outcome: Ok(()) }
    }

    fn change(&self) -> Change {
        Change { before: self.from, after: self.to, gap: None }
    }

    fn open_up(&self, place: Option<Place>) -> Outcome {
        match place.filter(|_| self.from.kind() == Kind::Folder) {
            Some(place) => Ok(place.set_folder_mode(self.from.permissions() | 0o700)?),
            None => Ok(()),
        }
    }

    /// Removes what is there, unless it is a file or a folder and is to stay one.
    fn clear(&self, place: Option<Place>) -> Outcome {
        let kind = self.from.kind();
        let stays = kind == self.to.kind() && kind != Kind::Link;
        match place.filter(|_| kind != Kind::Absent && !stays) {
            Some(place) => {
                self.check_unchanged(&place)?;
                Ok(place.remove(kind)?)
            }
            None => Ok(()),
        }
    }

    fn fill(&self, place: Option<Place>, undo: &Undo) -> Outcome {
        let place = place.ok_or(Obstacle::NoFolder);
        match self.to.kind() {
            Kind::Folder if self.from.kind() != Kind::Folder => {
                place?.make_folder(self.to.owner)?
            }
            Kind::Link => place?.make_link(&undo.content(&self.to)?)?,
            Kind::File => {
                let place = place?;
                let draft = place.draft(undo.content(&self.to)?, Some(&self.to))?;
                self.check_unchanged(&place)?;
                draft.put_in_place()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives a folder its mode: the one that it had, if the step has failed.
    fn close(&mut self) {
        let state = if self.outcome.is_ok() { self.to } else { self.from };
        if state.kind() == Kind::Folder
            && let Ok(Some(place)) = Place::of(self.path)
            && let Err(error) = place.set_folder_mode(state.permissions())
            && self.outcome.is_ok()
        {
            self.outcome = Err(error.into());
        }
    }

    /// A large rewind takes a while, and the user may save a file meanwhile.
    fn check_unchanged(&self, place: &Place) -> Outcome {
        let Some(stat) = place.stat()? else { return Ok(()) };
        // Putting one name of a file back changes the stamp of its others.
        let is_same = self.from.kind() == Kind::Folder
            || self.stamp == Some(state::stamp(&stat))
            || place.read_as(&stat, stat.st_size.cast_unsigned())?.state.matches(&self.from);
        if is_same { Ok(()) } else { Err(Obstacle::ChangedSince) }
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::DirectoryNotEmpty => Self::NotEmpty,
            _ => Self::Failed(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `-` stands for no file, and any other character for a file with that content.
    fn state(content: u8) -> State {
        match content {
            b'-' => State::default(),
            _ => State { mode: 0o100644, owner: (0, 0), digest: Some([content; 32]) },
        }
    }

    #[test]
    fn a_path_goes_back_as_far_as_nobody_else_has_built_on_it() {
        // Each change is its state before and after, and `!` if it has a gap.
        let rows = [
            ("ab bc", b'c', Some(b'a'), ""),
            ("-a ab", b'b', Some(b'-'), ""),
            ("ab", b'u', None, "ChangedSince"),
            ("ab", b'-', None, "ChangedSince"),
            ("ab", b'a', None, ""),
            ("ab uv", b'v', Some(b'u'), "ChangedBetween"),
            ("ab bc", b'b', Some(b'a'), ""),
            ("ab ba", b'a', None, ""),
            ("ab bc!", b'c', None, "Gap(Concurrent)"),
            ("ab! bc", b'c', Some(b'b'), "Gap(Concurrent)"),
            ("-a! a-!", b'-', None, ""),
        ];
        for (written, present, expected, obstacle) in rows {
            let change = |it: &str| Change {
                before: state(it.as_bytes()[0]),
                after: state(it.as_bytes()[1]),
                gap: it.ends_with('!').then_some(Gap::Concurrent),
            };
            let changes = Vec::from_iter(written.split(' ').map(change));
            let (to, stopped) = walk_back(state(present), &changes, false);
            assert_eq!(to.map(|it| it.digest), expected.map(|it| state(it).digest), "{written}");
            assert_eq!(stopped.map(|it| format!("{it:?}")).unwrap_or_default(), obstacle);
        }
    }
}
