/* The native half of Notifier.java. On Android, list this file in the app's CMakeLists.txt.
 *
 *     python ../c_fleet/untrained.py && pocketrl export untrained.npz notifier.h
 *     cc -O2 -shared -fPIC -I$JAVA_HOME/include -I$JAVA_HOME/include/linux notifier_jni.c \
 *         -o libnotifier.so
 *     javac Notifier.java Main.java
 *     java -Djava.library.path=. Main [SERVER TOKEN]
 */
#include <jni.h>

#include "notifier.h"

#define METHOD(type, name, ...)                                                                    \
    JNIEXPORT type JNICALL Java_Notifier_##name(JNIEnv *env, jclass owner, __VA_ARGS__)

enum { KEPT = 1000 };

typedef struct {
    notifier_client client;
    pocketrl_u32 buffer[NOTIFIER_BUFFER_BYTES(KEPT) / 4];
    pocketrl_u32 message[(NOTIFIER_UPLOAD_BYTES(KEPT) + NOTIFIER_REPLY_BYTES) / 4];
} memory;

static memory *memory_of(JNIEnv *env, jobject direct)
{
    return (*env)->GetDirectBufferAddress(env, direct);
}

static void check(JNIEnv *env, int status)
{
    if (status == POCKETRL_OK) return;
    (*env)->ThrowNew(env, (*env)->FindClass(env, "java/lang/IllegalArgumentException"),
                     pocketrl_explain(status));
}

static jbyteArray to_java(JNIEnv *env, const void *bytes, size_t size)
{
    jbyteArray array = (*env)->NewByteArray(env, (jsize)size);
    if (array) (*env)->SetByteArrayRegion(env, array, 0, (jsize)size, bytes);
    return array;
}

/* Returns how many bytes it copied. */
static size_t from_java(JNIEnv *env, jbyteArray array, void *bytes, size_t room)
{
    const size_t length = (size_t)(*env)->GetArrayLength(env, array);
    const size_t size = length < room ? length : room;
    (*env)->GetByteArrayRegion(env, array, 0, (jsize)size, bytes);
    return size;
}

JNIEXPORT jint JNICALL Java_Notifier_memoryBytes(JNIEnv *env, jclass owner)
{
    return sizeof(memory);
}

METHOD(void, open, jobject direct, jbyteArray saved, jint seed)
{
    memory *own = memory_of(env, direct);
    from_java(env, saved, own->buffer, sizeof own->buffer);
    check(env, notifier_open(&own->client, own->buffer, sizeof own->buffer, (pocketrl_u32)seed));
}

METHOD(jbyteArray, save, jobject direct)
{
    const memory *own = memory_of(env, direct);
    return to_java(env, own->buffer, sizeof own->buffer);
}

METHOD(jlong, decide, jobject direct, jfloatArray readings, jlong now, jfloatArray chosen)
{
    notifier_client *client = &memory_of(env, direct)->client;
    float observation[NOTIFIER_OBSERVATIONS], action[NOTIFIER_ACTIONS];
    pocketrl_id id = 0;
    int status = POCKETRL_MISFIT;
    if ((*env)->GetArrayLength(env, readings) == NOTIFIER_OBSERVATIONS) {
        (*env)->GetFloatArrayRegion(env, readings, 0, NOTIFIER_OBSERVATIONS, observation);
        status = notifier_decide(client, observation, NULL, (pocketrl_u32)now, action, &id);
    }
    if (status == POCKETRL_OK)
        (*env)->SetFloatArrayRegion(env, chosen, 0, NOTIFIER_ACTIONS, action);
    check(env, status);
    return (jlong)id;
}

METHOD(jstring, actionName, jint action)
{
    return (*env)->NewStringUTF(env, notifier_action_name(action));
}

METHOD(jboolean, reward, jobject direct, jlong id, jfloat value)
{
    return notifier_reward(&memory_of(env, direct)->client, (pocketrl_id)id, value) == POCKETRL_OK;
}

METHOD(jbyteArray, upload, jobject direct, jlong now)
{
    memory *own = memory_of(env, direct);
    const size_t size =
        notifier_upload(&own->client, (pocketrl_u32)now, own->message, sizeof own->message);
    return to_java(env, own->message, size);
}

METHOD(void, reply, jobject direct, jbyteArray bytes)
{
    memory *own = memory_of(env, direct);
    const size_t size = from_java(env, bytes, own->message, sizeof own->message);
    check(env, notifier_reply(&own->client, own->message, size));
}
