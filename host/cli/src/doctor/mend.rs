//! The commands that mend a lack, by distribution.

use std::env;
use std::path::Path;

use probebox_authoring::quoted;
use serde::Serialize;

#[derive(Serialize)]
pub struct Mend {
    pub debian: String,
    pub ubuntu: String,
    pub fedora: String,
}

impl Mend {
    fn each(debian: &str, ubuntu: &str, fedora: &str) -> Self {
        Self {
            debian: debian.into(),
            ubuntu: ubuntu.into(),
            fedora: fedora.into(),
        }
    }

    pub(super) fn anywhere(command: &str) -> Self {
        Self::each(command, command, command)
    }

    /// With the binary's path, since sudo does not search the folder that cargo installs to.
    pub(super) fn sudo() -> Self {
        let program = env::current_exe().unwrap_or_else(|_| "probebox".into());
        Self::anywhere(&format!("sudo {} doctor", quoted(&program)))
    }

    pub(super) fn remount(mount: &Path) -> Self {
        Self::anywhere(&format!("sudo mount -o remount,rw {}", quoted(mount)))
    }

    pub(super) fn lockdown() -> Self {
        let grub = "sudo sed -i s/lockdown=confidentiality/lockdown=integrity/ /etc/default/grub \
                    && sudo update-grub && sudo reboot";
        let grubby = "sudo grubby --update-kernel=ALL --args=lockdown=integrity && sudo reboot";
        Self::each(grub, grub, grubby)
    }

    /// For what each distribution's own kernel is built with.
    pub(super) fn stock_kernel() -> Self {
        Self::each(
            "sudo apt install linux-image-$(dpkg --print-architecture) && sudo reboot",
            "sudo apt install linux-generic && sudo reboot",
            "sudo dnf install kernel && sudo reboot",
        )
    }

    pub(super) fn newer_kernel() -> Self {
        Self::each(
            "sudo apt install linux-image-6.12-$(dpkg --print-architecture) && sudo reboot",
            "sudo apt install linux-generic-hwe-$(lsb_release -rs) && sudo reboot",
            "sudo dnf upgrade kernel && sudo reboot",
        )
    }

    pub(super) fn debug_package() -> Self {
        Self::each(
            "sudo apt install linux-image-$(uname -r)-dbg",
            "sudo apt install ubuntu-dbgsym-keyring \
             && printf 'deb http://ddebs.ubuntu.com %s main\\n' $(lsb_release -cs){,-updates} \
             | sudo tee /etc/apt/sources.list.d/ddebs.list \
             && sudo apt update && sudo apt install linux-image-$(uname -r)-dbgsym",
            "sudo dnf debuginfo-install kernel-core-$(uname -r)",
        )
    }
}
