//! The Vulkan loader and instance, made once and kept for the life of the process.

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock, PoisonError};

use ash::vk;
use lazaret_backend::LoadError;

use crate::Absence;

pub(crate) struct Instance {
    pub(super) entry: ash::Entry,
    pub(super) raw: ash::Instance,
}

static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// All that the validation layer has objected to in this process.
pub fn validation_errors() -> Vec<String> {
    ERRORS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Instance {
    /// With `validate`, under Khronos's validation layer, which then has to be installed.
    pub(crate) fn get(validate: bool) -> Result<&'static Self, LoadError> {
        Self::start(validate).map_err(|absence| LoadError::NoDevice(absence.to_string()))
    }

    pub(crate) fn start(validate: bool) -> Result<&'static Self, Absence> {
        static INSTANCES: [OnceLock<Result<Instance, Absence>>; 2] = [const { OnceLock::new() }; 2];
        let instance = INSTANCES[usize::from(validate)].get_or_init(|| Self::new(validate));
        instance.as_ref().map_err(Absence::clone)
    }

    fn new(validate: bool) -> Result<Self, Absence> {
        // SAFETY: the system's loader is trusted, and is never unloaded.
        let entry =
            unsafe { ash::Entry::load() }.map_err(|error| Absence::Loader(error.to_string()))?;
        let application = vk::ApplicationInfo::default()
            .application_name(c"lazaret")
            .api_version(vk::API_VERSION_1_3);
        let layers = [c"VK_LAYER_KHRONOS_validation".as_ptr()];
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        if validate {
            info = info.enabled_layer_names(&layers).enabled_extension_names(&extensions);
        }
        // SAFETY: `info` and all that it points to outlive the call.
        let raw = unsafe { entry.create_instance(&info, None) }.map_err(|result| match result {
            vk::Result::ERROR_LAYER_NOT_PRESENT => {
                Absence::Broken("Vulkan's validation layer is not installed".into())
            }
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => Absence::Driver,
            _ => Absence::Broken(format!("Vulkan did not start ({result:?})")),
        })?;
        if validate {
            let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
                .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
                .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
                .pfn_user_callback(Some(keep_error));
            let debug = ash::ext::debug_utils::Instance::new(&entry, &raw);
            // SAFETY: the extension is enabled, and the messenger lives as long as the instance.
            unsafe { debug.create_debug_utils_messenger(&info, None) }.map_err(|result| {
                Absence::Broken(format!("validation did not start ({result:?})"))
            })?;
        }
        Ok(Self { entry, raw })
    }
}

unsafe extern "system" fn keep_error(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, whose message ends in a zero.
    if let Some(message) = unsafe { (*data).message_as_c_str() } {
        let message = message.to_string_lossy().into_owned();
        ERRORS.lock().unwrap_or_else(PoisonError::into_inner).push(message);
    }
    vk::FALSE
}
