// What the scenarios that inject faults share.
#ifndef FAULTS_H
#define FAULTS_H

#include "chats.h"
#include "injection.h"

#define TRY(call) do { if ((status = (call)) != QUIPU_OK) goto done; } while (0)

// Gives the status of its first call that failed, and leaves that call's error in `error`.
typedef quipu_status Job(void);

// The job must either work or report the fault as `expected`, and must work once nothing fails.
void fail_each(Fault fault, Job *job, quipu_status expected);
// Pulls every event, and frees the reply.
quipu_status finish(quipu_reply *reply);
// How the last of those replies ended.
extern quipu_finish last_finish;
quipu_status quantize_to(const char *path);

#endif
