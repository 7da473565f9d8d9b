//! A call in which Python waits while a framework allocates on other threads.

use whyoom_track::framework::Framework;

use crate::loader::Call;
use crate::stacks::OWN_CALL;
use crate::watch;

/// Forwards a call in which the thread waits while the framework works.
pub fn waiting<R>(framework: Framework, call: Call<R>) -> R {
    struct Leave(u32);
    impl Drop for Leave {
        fn drop(&mut self) {
            let own = OWN_CALL.replace(self.0);
            watch::observe_if_started(|watch| watch.stacks.end_call(own));
        }
    }
    let own = watch::observe_if_started(|watch| watch.stacks.begin_call(framework));
    let _leave = own.map(|own| Leave(OWN_CALL.replace(own)));
    (call.forward)()
}
