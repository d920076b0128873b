use no_repeat_runtime::no_repeat_commit;

struct User;

#[no_repeat_commit(user_id = user)]
async fn handler(user: actix_web::web::Data<User>) -> String {
    String::new()
}

fn main() {}
