//! A Rust program that links the crate shares its logger and its panic hook with the library.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::process::Command;
use std::sync::Mutex;
use std::{env, panic, ptr, thread};

use log::{LevelFilter, Log, Metadata, Record};

use crate::fixtures::tiny_model;

const OK: i32 = 0;
const UNSUPPORTED: i32 = 6;
const INTERNAL: i32 = 11;

type Handle = *mut c_void;
type LogCallback = extern "C" fn(*mut c_void, u32, *const c_char, usize);

unsafe extern "C" {
    fn quipu_model_load(
        path: *const u8,
        len: usize,
        options: Handle,
        model: *mut Handle,
        error: *mut Handle,
    ) -> i32;
    fn quipu_model_free(model: Handle);
    fn quipu_context_create(
        model: Handle,
        options: Handle,
        context: *mut Handle,
        error: *mut Handle,
    ) -> i32;
    fn quipu_context_free(context: Handle);
    fn quipu_error_message(error: Handle, len: *mut usize) -> *const c_char;
    fn quipu_error_free(error: Handle);
    fn quipu_set_log_callback(
        callback: Option<LogCallback>,
        data: Handle,
        level: u32,
        error: *mut Handle,
    ) -> i32;
}

/// Makes a context, which logs, and gives the status and the error's message.
fn create_context() -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    tiny_model().write(&file);
    let path = file.path().to_str().unwrap();
    let [mut model, mut context, mut error, defaults] = [ptr::null_mut(); 4];
    // SAFETY: The pointers keep the header's rules.
    unsafe {
        let mut status =
            quipu_model_load(path.as_ptr(), path.len(), defaults, &mut model, &mut error);
        if status == OK {
            status = quipu_context_create(model, defaults, &mut context, &mut error);
        }
        let message = CStr::from_ptr(quipu_error_message(error, ptr::null_mut()));
        let message = message.to_str().unwrap().to_owned();
        assert_eq!(context.is_null(), status != OK);
        quipu_error_free(error);
        quipu_context_free(context);
        quipu_model_free(model);
        (status, message)
    }
}

/// Loggers and hooks belong to a process, so this runs the calling test again in one of its own.
/// It gives that process's standard error, or `None` inside it.
fn in_own_process(host: fn()) -> Option<String> {
    const INSIDE: &str = "QUIPU_TEST_RUST_HOST";
    if env::var_os(INSIDE).is_some() {
        host();
        return None;
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([&test, "--exact", "--nocapture"])
        .env(INSIDE, "1");
    let output = command.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{errors}");
    Some(errors)
}

struct HostLogger(fn(&Record));

impl Log for HostLogger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        self.0(record);
    }

    fn flush(&self) {}
}

#[test]
fn the_hosts_own_logger_keeps_its_messages_and_its_level() {
    static TARGETS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    extern "C" fn unreachable(_: *mut c_void, _: u32, _: *const c_char, _: usize) {
        eprintln!("a refused callback ran");
    }
    let errors = in_own_process(|| {
        // SAFETY: The callback is static, and the pointers may be null.
        let set = |callback| unsafe {
            quipu_set_log_callback(callback, ptr::null_mut(), 1, ptr::null_mut())
        };
        // Turning the callback off must leave the logger's place free.
        assert_eq!(set(None), OK);
        log::set_logger(&HostLogger(|record| {
            TARGETS.lock().unwrap().push(record.target().into())
        }))
        .unwrap();
        log::set_max_level(LevelFilter::Info);

        assert_eq!(set(Some(unreachable)), UNSUPPORTED);
        assert_eq!(set(None), OK);
        assert_eq!(log::max_level(), LevelFilter::Info);
        assert_eq!(create_context().0, OK);
        let targets = TARGETS.lock().unwrap();
        assert!(targets.iter().any(|target| target.starts_with("quipu")));
    });
    assert!(errors.as_deref().is_none_or(str::is_empty), "{errors:?}");
}

#[test]
fn a_panic_inside_a_call_is_a_silent_error_and_the_hosts_panics_are_still_reported() {
    let errors = in_own_process(|| {
        panic::set_hook(Box::new(|info| {
            eprintln!("hook: {}", info.payload_as_str().unwrap())
        }));
        // A logger is the one place where a test can make a call panic.
        log::set_logger(&HostLogger(|_| panic!("inside the call"))).unwrap();
        log::set_max_level(LevelFilter::Info);
        let (status, message) = create_context();
        assert_eq!(status, INTERNAL);
        assert!(
            message.contains("rust_host.rs:") && message.ends_with("inside the call"),
            "{message}"
        );

        log::set_max_level(LevelFilter::Off);
        assert_eq!(create_context().0, OK);
        panic::catch_unwind(|| panic!("same thread")).unwrap_err();
        thread::spawn(|| panic!("another thread"))
            .join()
            .unwrap_err();
    });
    if let Some(errors) = errors {
        assert_eq!(errors, "hook: same thread\nhook: another thread\n");
    }
}

#[test]
fn the_first_call_may_come_while_the_host_is_unwinding() {
    struct CallsWhenDropped;
    impl Drop for CallsWhenDropped {
        fn drop(&mut self) {
            eprintln!("status {}", create_context().0);
        }
    }
    let errors = in_own_process(|| {
        let unwind = || {
            let _pending = CallsWhenDropped;
            panic::resume_unwind(Box::new(()))
        };
        panic::catch_unwind::<_, ()>(unwind).unwrap_err();
    });
    if let Some(errors) = errors {
        assert_eq!(errors, "status 0\n");
    }
}
