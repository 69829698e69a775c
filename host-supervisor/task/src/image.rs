//! A task's root image. Its name counts only when the task is made: from then on the task has the
//! digest, and the image's settings among its own options.

use std::path::Path;

use skep_shared::spec::{Stance, WORKSPACE};
use skep_vm::{
    Machine, Shape,
    images::{Catalog, Config, Image},
};

use crate::{Code, Error, Options, Settings, home::blocking, plan::new_vm, spec::Spec};

/// The longest path, to the guest's kernel.
const MAX_NAME: usize = 4095;

/// Ties a new task to the image that its options name. One that `has_input` works on that.
pub(crate) async fn choose(
    settings: &Settings,
    machine: &Machine,
    spec: &mut Spec,
    has_input: bool,
) -> Result<(), Error> {
    let Some(image) = named(settings, &spec.options).await? else {
        machine.image().clone_into(&mut spec.image);
        return Ok(());
    };
    image.id().clone_into(&mut spec.image);
    let Config { env, user, workdir, .. } = image.config;
    let (env, workdir) = (Some(env).filter(|env| !env.is_empty()), workdir.filter(|_| !has_input));
    spec.options = spec.options.clone().over(&Options { env, user, workdir, ..Options::default() });
    Ok(())
}

/// The options `user` and `workdir`, for the guest. A relative folder starts at the workspace.
pub(crate) fn stance(options: &Options) -> Result<Stance, Error> {
    let is_unfit = |name: &String| name.is_empty() || name.len() > MAX_NAME || name.contains('\0');
    for (option, name) in [("user", &options.user), ("workdir", &options.workdir)] {
        if name.as_ref().is_some_and(is_unfit) {
            return Err(
                Code::Invalid.because(format!("{option} is empty, too long, or holds a NUL"))
            );
        }
    }
    let workdir = options.workdir.as_ref().map(|path| Path::new(WORKSPACE).join(path));
    Ok(Stance { user: options.user.clone(), workdir: workdir.map(|it| it.display().to_string()) })
}

/// Whether a build made the image for one sandbox, so that a snapshot of it would serve no other.
pub(crate) fn is_draft(cache: &Path, id: &str) -> bool {
    Catalog::new(cache).get(id).is_ok_and(|image| image.config.draft.is_some())
}

/// The VM of a task that has the operator's defaults.
pub(crate) async fn usual_vm(settings: &Settings, machine: &Machine) -> Result<Shape, Error> {
    let image = named(settings, &settings.defaults).await?;
    Ok(new_vm(&settings.defaults, image.as_ref().map_or(machine.image(), Image::id)))
}

/// Keeps the task's image from `skep image rm` for as long as `folder` exists. It blocks.
pub(crate) fn pin(cache: &Path, spec: &Spec, folder: &Path) -> Result<(), Error> {
    match spec.options.image.as_ref().map(|_| Catalog::new(cache).pin(&spec.image, folder)) {
        Some(Err(error @ skep_vm::Error::UnknownImage { .. })) => Err(Code::Invalid.because(error)),
        // The cache may be read-only.
        Some(Err(error)) => {
            tracing::warn!("nothing keeps this task's image from being removed: {error}");
            Ok(())
        }
        _ => Ok(()),
    }
}

async fn named(settings: &Settings, options: &Options) -> Result<Option<Image>, Error> {
    let Some(name) = options.image.clone() else { return Ok(None) };
    let catalog = Catalog::new(&settings.cache);
    blocking(move || match catalog.get(&name) {
        Ok(image) => Ok(Some(image)),
        Err(error @ skep_vm::Error::Io { .. }) => Err(error.into()),
        Err(error) => Err(Code::Invalid.because(error)),
    })
    .await
}
