//! What a driver will say of why its device was lost: `VK_EXT_device_fault`.

use std::ffi::CStr;

use ash::{ext, vk};
use lazaret_backend::Fault;

use super::{Device, Physical, fault};

/// Of each kind of record. A driver may list the place of every running thread.
const MOST_RECORDS: usize = 8;

impl Physical {
    pub(super) fn explains_losses(&self) -> bool {
        let mut offered = vk::PhysicalDeviceFaultFeaturesEXT::default();
        if self.has(ext::device_fault::NAME) {
            let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut offered);
            // SAFETY: the chain holds only a structure that this device knows.
            unsafe { self.instance.raw.get_physical_device_features2(self.raw, &mut features) };
        }
        offered.device_fault == vk::TRUE
    }
}

impl Device {
    /// As [`fault`], with the driver's account if the device has been lost.
    pub(super) fn fault(&self, call: &'static str, result: vk::Result) -> Fault {
        let is_explained = result == vk::Result::ERROR_DEVICE_LOST && self.explains_losses;
        match (fault(call)(result), is_explained.then(|| self.account_of_loss()).flatten()) {
            (Fault::DeviceLost(how), Some(account)) => {
                Fault::DeviceLost(format!("{how}, and the driver reports: {account}"))
            }
            (fault, _) => fault,
        }
    }

    fn account_of_loss(&self) -> Option<String> {
        let extension = ext::device_fault::Device::new(&self.physical.instance.raw, &self.raw);
        let mut addresses = [vk::DeviceFaultAddressInfoEXT::default(); MOST_RECORDS];
        let mut codes = [vk::DeviceFaultVendorInfoEXT::default(); MOST_RECORDS];
        let mut counts = vk::DeviceFaultCountsEXT::default()
            .address_info_count(MOST_RECORDS as u32)
            .vendor_info_count(MOST_RECORDS as u32);
        // No binary dump is asked for: it could hold users' tokens.
        let mut info = vk::DeviceFaultInfoEXT {
            p_address_infos: addresses.as_mut_ptr(),
            p_vendor_infos: codes.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: the extension is enabled, the device is lost, and the counts are those of the arrays.
        let result = unsafe {
            (extension.fp().get_device_fault_info_ext)(self.raw.handle(), &mut counts, &mut info)
        };
        if ![vk::Result::SUCCESS, vk::Result::INCOMPLETE].contains(&result) {
            return None;
        }
        let addresses = &addresses[..MOST_RECORDS.min(counts.address_info_count as usize)];
        let codes = &codes[..MOST_RECORDS.min(counts.vendor_info_count as usize)];
        in_words(info.description_as_c_str().unwrap_or_default(), addresses, codes)
    }
}

fn in_words(
    description: &CStr,
    addresses: &[vk::DeviceFaultAddressInfoEXT],
    codes: &[vk::DeviceFaultVendorInfoEXT],
) -> Option<String> {
    use vk::DeviceFaultAddressTypeEXT as Type;
    let plain =
        |text: &CStr| text.to_string_lossy().replace(char::is_control, " ").trim().to_owned();
    let addresses = addresses.iter().filter_map(|address| {
        let what = match address.address_type {
            Type::READ_INVALID => "an invalid read",
            Type::WRITE_INVALID => "an invalid write",
            Type::EXECUTE_INVALID => "an invalid jump",
            Type::INSTRUCTION_POINTER_INVALID => "an invalid instruction",
            Type::INSTRUCTION_POINTER_FAULT => "a faulting instruction",
            _ => return None,
        };
        Some(format!("{what} at {:#x}", address.reported_address))
    });
    let codes = codes.iter().map(|code| {
        let what = plain(code.description_as_c_str().unwrap_or_default());
        format!("{what} (code {:#x})", code.vendor_fault_code)
    });
    let parts = [plain(description)].into_iter().chain(addresses).chain(codes);
    let account = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    (!account.is_empty()).then_some(account)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_account_names_bad_addresses_and_its_own_codes_on_one_line() {
        use vk::DeviceFaultAddressTypeEXT as Type;
        let addresses = [Type::WRITE_INVALID, Type::INSTRUCTION_POINTER_UNKNOWN].map(|kind| {
            vk::DeviceFaultAddressInfoEXT::default().address_type(kind).reported_address(4096)
        });
        let code = vk::DeviceFaultVendorInfoEXT::default().vendor_fault_code(31);
        assert_eq!(
            in_words(c"A VM\nfault\n", &addresses, &[code.description(c"MMU").unwrap()]).unwrap(),
            "A VM fault; an invalid write at 0x1000; MMU (code 0x1f)"
        );
        assert_eq!(in_words(c"", &[], &[]), None);
    }
}
